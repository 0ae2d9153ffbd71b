"""The fields that the generation routes share."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from stretto.chat.options import Options
from stretto.chat.prompts import as_batch
from stretto.chat.service import Service
from stretto.core.errors import RequestError
from stretto.core.fields import Fields, Text
from stretto.engine.messages import Request

MOST_CHOICES = 1024


class StreamOptions(Fields):
    include_usage: bool = False


class GenerationBody(Options):
    """The fields of every generation route."""

    stream: bool = False
    stream_options: StreamOptions = Field(default_factory=StreamOptions)
    timings_per_token: bool = False
    return_progress: bool = False
    verbose: bool = False
    echo: bool = False
    sse_ping_interval: Annotated[float, Field(le=86400)] = 30
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    n_cmpl: Annotated[int, Field(ge=1, le=MOST_CHOICES)] | None = None
    id_slot: int = -1
    system_prompt: Text | None = None

    @property
    def choices_per_prompt(self) -> int:
        return self.n_cmpl or self.n

    def prefixed(self, service: Service, prompt: list[int]) -> list[int]:
        """Behind the raw `system_prompt`, which takes over any BOS."""
        usual = service.serving.defaults.get("system_prompt", "")
        if not (text := usual if self.system_prompt is None else self.system_prompt):
            return prompt
        opening = service.model.tokenizer.with_bos([])
        return service.prompts.from_raw(text) + prompt[len(opening) * (prompt[:1] == opening) :]

    def requests(
        self, service: Service, prompts: list[list[int]], tenant: str, **constraints: Any
    ) -> list[Request]:
        """The kth choice of a prompt uses seed + k."""
        slot = self.id_slot % service.model.settings.parallel if self.id_slot >= 0 else -1
        common: dict[str, Any] = {
            "slot": slot,
            "reports_progress": self.return_progress and self.stream,
        }
        firsts = (
            service.request(self.prefixed(service, p), self, tenant, **constraints) for p in prompts
        )
        return [
            replace(first, sampling=replace(first.sampling, seed=first.sampling.seed + k), **common)
            for first in firsts
            for k in range(self.choices_per_prompt)
        ]


class RawPromptBody(GenerationBody):
    prompt: Any

    def prompts(self, service: Service) -> list[list[int]]:
        prompts = as_batch(self.prompt)
        if len(prompts) * self.choices_per_prompt > MOST_CHOICES:
            raise RequestError("prompt", f"a batch may ask for at most {MOST_CHOICES} replies")
        return [service.prompts.from_raw(_without_wrapper(prompt)) for prompt in prompts]


def _without_wrapper(prompt: Any) -> Any:
    match prompt:
        case {"multimodal_data": media} if media:
            raise RequestError("prompt", "this model reads only text")
        case {"prompt_string": str(text)}:
            return text
    return prompt
