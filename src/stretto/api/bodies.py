"""The fields that the generation routes share."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, model_validator

from stretto.chat.options import Options
from stretto.chat.prompts import as_batch
from stretto.chat.service import Service
from stretto.core.errors import RequestError
from stretto.core.fields import Fields
from stretto.engine.messages import Request

MOST_CHOICES = 1024

# Ignoring one of these would give a reply that looks right and is not what was asked for.
# Each comes with the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "tools": ([],),
    "functions": ([],),
    "grammar": ("",),
    "json_schema": (),
    "response_format": ({}, {"type": "text"}),
    "echo": (False,),
    "suffix": ("",),
    "post_sampling_probs": (False,),
}


class StreamOptions(Fields):
    include_usage: bool = False


class GenerationBody(Options):
    """The fields of every generation route."""

    stream: bool = False
    stream_options: StreamOptions = Field(default_factory=StreamOptions)
    timings_per_token: bool = False
    sse_ping_interval: Annotated[float, Field(le=86400)] = 30
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    n_cmpl: Annotated[int, Field(ge=1, le=MOST_CHOICES)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported(cls, given: Any) -> Any:
        for name, harmless in _UNSUPPORTED.items():
            if isinstance(given, dict) and given.get(name) not in (None, *harmless):
                raise RequestError(name, "this version does not support it; leave it out")
        return given

    @property
    def choices_per_prompt(self) -> int:
        return self.n_cmpl or self.n

    def requests(self, service: Service, prompts: list[list[int]], tenant: str) -> list[Request]:
        """The kth choice of a prompt uses seed + k."""
        return [
            replace(first, sampling=replace(first.sampling, seed=first.sampling.seed + offset))
            for first in (service.request(prompt, self, tenant) for prompt in prompts)
            for offset in range(self.choices_per_prompt)
        ]


class RawPromptBody(GenerationBody):
    prompt: Any

    def prompts(self, service: Service) -> list[list[int]]:
        prompts = as_batch(self.prompt)
        if len(prompts) * self.choices_per_prompt > MOST_CHOICES:
            raise RequestError("prompt", f"a batch may ask for at most {MOST_CHOICES} replies")
        return [service.prompts.from_raw(prompt) for prompt in prompts]
