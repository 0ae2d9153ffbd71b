"""A running model, as every way in sees it: the HTTP routes, the terminal and the library."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from stretto.chat.adapters import Adapters
from stretto.chat.conversation import Conversation
from stretto.chat.media_reader import MediaReader
from stretto.chat.options import Options
from stretto.chat.outline import outline
from stretto.chat.passages import Passages
from stretto.chat.prompts import Prompts
from stretto.chat.reply_memory import ReplyMemory
from stretto.chat.requests import Requests
from stretto.chat.turn import Chat
from stretto.core.constraints import Grammar, Reasoning
from stretto.core.media import Placed
from stretto.core.serving import ServingSettings
from stretto.core.settings import EngineSettings
from stretto.engine.engine import Engine
from stretto.engine.messages import Request
from stretto.engine.model import Model, load_model
from stretto.media.processors import processors_for
from stretto.media.sources import MediaPolicy

log = logging.getLogger(__name__)


class Service:
    def __init__(self, model: Model, serving: ServingSettings) -> None:
        self.model, self.serving = model, serving
        self.name = serving.aliases[0] if serving.aliases else model.file.path.name
        self.media: MediaReader | None = None
        marks: tuple[str, ...] = ()
        if model.encoder and not model.wiring.encoder:
            bounds = serving.least_image_tokens, serving.most_image_tokens
            processors = processors_for(model.encoder.file, model.file, *bounds)
            policy = MediaPolicy(serving.media_folder, serving.allows_private_media)
            self.media, marks = MediaReader(processors, policy, model.context), processors.marks
        self.prompts = Prompts(model, marks)
        self.chat = Chat(model, self.prompts, serving.chat, self.media)
        self.adapters = Adapters(model)
        self.reply_memory = ReplyMemory(model.tokenizer) if serving.reply_memory else None
        self._requests = Requests(model, serving)
        self.engine = Engine(model)
        if self.media:
            self.media.queued = self.engine.queued_pixel_bytes
        if model.layout.causal:
            _note_modes_that_are_off(model, self._requests.default)

    @classmethod
    def load(
        cls, path: Path, settings: EngineSettings, serving: ServingSettings | None = None
    ) -> "Service":
        return cls(load_model(path, settings), serving or ServingSettings())

    @property
    def serves_embeddings(self) -> bool:
        """A model that is made for it needs no flag."""
        model = self.model
        return self.serving.embeddings or model.pooling != "none" or not model.layout.causal

    def request(
        self,
        prompt: list[int],
        options: Options,
        tenant: str = "",
        *,
        media: Placed = (),
        grammar: Grammar | None = None,
        reasoning: Reasoning | None = None,
        preserved: Iterable[int] = (),
        opening: int = 0,
    ) -> Request:
        """A request that the engine will accept. `opening` is the length of a raw system prompt."""
        request = self._requests.build(prompt, options, grammar, reasoning, preserved)
        traits = self.adapters.traits(prompt, options.lora)
        request = replace(request, tenant=tenant, traits=traits, media=media)
        self.engine.check(request)
        messages = options.messages if isinstance(options, Conversation) else []
        tokenizer, compressor = self.model.tokenizer, self.engine.compressor
        found = outline(tokenizer, prompt, [message.last_text for message in messages], media)
        if compressor or self.model.paging:
            found = Passages(tokenizer, prompt).completed(found, messages, media, opening)
        request = replace(request, outline=found)
        request = replace(request, compression=compressor.plan(request) if compressor else None)
        self.engine.check_fit(request)
        return request

    def with_defaults(self, options: Options) -> Options:
        return options.over(self._requests.flags)

    def default_request(self) -> Request:
        """What a request with no options would get. Its prompt is empty."""
        return self._requests.default

    def close(self) -> None:
        self.engine.close()


def _note_modes_that_are_off(model: Model, default: Request) -> None:
    settings, layout = model.settings, model.layout
    if model.wiring.encoder:
        reason = "this model reads its sound a window at a time"
    elif layout.movable and model.paging:
        reason = "it cannot be combined with --kvflash"
    elif layout.movable and model.encoder:
        reason = "a projector is loaded, and media cannot be shifted; --no-mmproj leaves it out"
    elif layout.movable:
        reason = "it cannot be combined with self-extend"
    else:
        kind = "recurrent state" if layout.state_bytes else "a sliding window"
        reason = f"this model has {kind}, which cannot be shifted"
    for mode, is_asked, is_possible in (
        ("context shift", settings.context_shift, model.can_shift),
        ("cache reuse", default.least_run, model.can_shift),
        ("self-extend", settings.group_factor > 1, model.grouping),
    ):
        if is_asked and not is_possible:
            log.warning("%s is off: %s", mode, reason)
