"""A running model, as every way in sees it: the HTTP routes, the terminal and the library."""

from pathlib import Path

from stretto.chat.adapters import Adapters
from stretto.chat.options import Options
from stretto.chat.prompts import Prompts
from stretto.core.settings import EngineSettings
from stretto.engine.engine import Engine
from stretto.engine.messages import Request
from stretto.engine.model import Model, load_model
from stretto.weights.sampling_defaults import sampling_defaults


class Service:
    def __init__(self, model: Model, name: str) -> None:
        self.model, self.name = model, name
        # What the server's flags allow its callers
        self.serves_embeddings = not model.layout.causal
        self.vector_folder: Path | None = None
        self.prompts = Prompts(model)
        self.adapters = Adapters(model)
        self.defaults = sampling_defaults(model.file)
        self.engine = Engine(model)

    @classmethod
    def load(cls, path: Path, settings: EngineSettings, name: str = "") -> "Service":
        return cls(load_model(path, settings), name or path.name)

    def request(self, prompt: list[int], options: Options, tenant: str = "") -> Request:
        """A request that the engine will accept."""
        request = Request(
            prompt,
            options.sampling(self.defaults, self.model.tokenizer),
            options.limit,
            tuple(options.stop),
            options.alternatives,
            options.cache_prompt,
            tenant,
            self.adapters.traits(prompt, options.lora),
        )
        self.engine.check(request)
        return request

    def close(self) -> None:
        self.engine.close()
