"""What goes into the engine and what comes out: plain data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from stretto.backends.ops import Floats
from stretto.core.batch import Traits
from stretto.core.constraints import Allowlist, Bans, Dictation, Grammar, Reasoning
from stretto.core.drafting import DraftOptions
from stretto.core.errors import StrettoError
from stretto.core.media import Placed
from stretto.core.sampling import SamplingSettings


class Outline(NamedTuple):
    """Positions in a prompt."""

    boundaries: tuple[int, ...] = ()  # where a message's header begins
    contents: tuple[int, ...] = ()  # for each message, where its text begins; -1 if not known
    # Only for context paging and prompt compression:
    last_paragraph: int = 0
    question: range = range(0)  # what the user has asked last
    passages: tuple[range, ...] = ()  # of which parts may be dropped
    replies: tuple[range, ...] = ()  # the texts of the assistant
    end: int = 0  # of the last message


class Compression(NamedTuple):
    """What is to be dropped of a prompt."""

    length: int  # the most that will be left
    dropped: tuple[range, ...]  # in any case, as in an earlier turn
    chunks: Sequence[range] = ()  # which compete
    forced: Sequence[int] = ()  # those of them that stay whatever they score
    budget: int = 0  # tokens, for all of them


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
    grammar: Grammar | None = None
    reasoning: Reasoning | None = None
    preserved: frozenset[int] = frozenset()  # control tokens that show in the reply's text
    slot: int = -1  # the one to wait for; -1 is any
    reports_progress: bool = False
    scores_prompt: bool = False  # reports the log-probabilities of the prompt's own tokens
    after_chain: bool = False  # probabilities are reported as the samplers leave them
    reports_hidden: bool = False  # each token comes with its `hidden`; not with `bans`
    bans: Bans | None = None
    allowlist: Allowlist | None = None
    dictation: Dictation | None = None
    least_indent: int = 0  # a line with fewer leading blanks ends the reply
    most_seconds: float | None = None  # after which the next newline ends the reply
    keep: int = 0  # the first tokens, which a context shift spares; -1 is the prompt
    discard: int = 0  # tokens in one shift; 0 is half of the others
    least_run: int = 0  # if not 0, cached runs this long are reused at other positions
    outline: Outline = field(default_factory=Outline)
    drafting: DraftOptions = field(default_factory=DraftOptions)
    media: Placed = ()  # where the prompt holds only placeholders
    compression: Compression | None = None  # a plan that is still to be carried out
    dropped: int = 0  # tokens that compression has removed
    started: float = 0  # when compression began, which counts as reading the prompt

    @property
    def shares_with(self) -> str | None:
        """The tenant whose caches it reads and writes, if any."""
        return self.tenant if self.cache_prompt else None

    @property
    def most_read(self) -> int:
        """The most tokens that compression leaves. A prompt that is scored is read whole."""
        plan = self.compression
        return plan.length if plan and not self.scores_prompt else len(self.prompt)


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
    lossy: tuple[str, ...] = ()  # the modes that have taken effect, of those that change answers
    drafted: int = 0
    accepted: int = 0
    dropped: int = 0  # tokens that compression has left out of the prompt


class Token(NamedTuple):
    """Its `text` is what may be shown now, which can lag behind the token itself."""

    id: int
    text: str
    logprob: float | None
    alternatives: list[tuple[int, float]]
    usage: Usage
    after_chain: bool = False  # the log-probabilities are the samplers', not the model's
    hidden: Floats | None = None  # the state that predicted it


class Finished(NamedTuple):
    reason: Literal["end", "stop", "limit", "context"]
    stop_text: str
    usage: Usage

    @property
    def finish_reason(self) -> Literal["stop", "length"]:
        """In OpenAI's terms."""
        return "stop" if self.reason in ("end", "stop") else "length"


class Progress(NamedTuple):
    """Sent when a prompt is admitted and after each of its chunks, if the request asks for it."""

    total: int
    cached: int
    computed: int
    seconds: float
    slot: int


class PromptScores(NamedTuple):
    """For each token of the prompt but the first: its log-probability, and the alternatives."""

    scores: list[tuple[float, list[tuple[int, float]]]]


class Embedded(NamedTuple):
    rows: Floats  # one; or without pooling, one for each token


class Failed(NamedTuple):
    error: StrettoError


# Unless it is cancelled, a request's last event is exactly one of the last two.
Event = Progress | PromptScores | Token | Finished | Failed
Sink = Callable[[Event], None]
EmbeddingSink = Callable[[Embedded | Failed], None]
