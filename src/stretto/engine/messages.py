"""What goes into the engine and what comes out: plain data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from stretto.backends.ops import Floats
from stretto.core.batch import Traits
from stretto.core.errors import StrettoError
from stretto.core.settings import SamplingSettings


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    sampling: SamplingSettings = field(default_factory=SamplingSettings)
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    top_logprobs: int | None = None  # alternatives per token; None reports no log-probabilities
    cache_prompt: bool = True
    tenant: str = ""  # prefixes are shared only within a tenant
    traits: Traits = field(default_factory=Traits)


@dataclass(frozen=True)
class EmbeddingRequest:
    prompt: list[int]
    tenant: str = ""
    traits: Traits = field(default_factory=Traits)


class Usage(NamedTuple):
    prompt_tokens: int
    cached_tokens: int
    reply_tokens: int
    prompt_seconds: float  # from the first step to the first token
    reply_seconds: float  # from the first token to the latest
    slot: int


class Token(NamedTuple):
    """Its `text` is what may be shown now, which can lag behind the token itself."""

    id: int
    text: str
    logprob: float | None
    alternatives: list[tuple[int, float]]
    usage: Usage


class Finished(NamedTuple):
    reason: Literal["end", "stop", "limit", "context"]
    stop_text: str
    usage: Usage

    @property
    def finish_reason(self) -> Literal["stop", "length"]:
        """In OpenAI's terms."""
        return "stop" if self.reason in ("end", "stop") else "length"


class Embedded(NamedTuple):
    rows: Floats  # one; or without pooling, one for each token


class Failed(NamedTuple):
    error: StrettoError


# A request gets any number of tokens, then exactly one of the other two, unless it is cancelled.
Event = Token | Finished | Failed
Sink = Callable[[Event], None]
EmbeddingSink = Callable[[Embedded | Failed], None]
