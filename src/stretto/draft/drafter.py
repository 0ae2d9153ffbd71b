"""The one interface of all drafters. Only the engine's thread calls it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from stretto.core.batch import Span
from stretto.core.drafting import DraftOptions
from stretto.core.sampling import SamplingSettings
from stretto.draft.tree import Evidence, Tree


@dataclass(eq=False)
class Reply:
    """A reply that is being written."""

    tokens: list[int]  # the prompt, and the reply so far; it grows, and a ban may cut it back
    prompt_tokens: int
    tenant: str | None  # whose earlier requests it may read and join; None is nobody's
    options: DraftOptions
    sampling: SamplingSettings
    forced: Callable[[], list[int]]  # the next tokens, as far as a grammar leaves no choice


class Ask(NamedTuple):
    reply: Reply
    span: Span  # of its last token, with pages for `depth` more
    depth: int  # no guess may be further ahead; at least 1
    chance: Callable[[Evidence], float]  # as measured
    floor: float  # a guess is not worth making if the product of its path's chances is lower
    pace: float = 0.0  # the tokens that the step loop writes in a second, which guessing forgoes


class Drafter(Protocol):
    name: str  # as `--spec-type` has it
    is_free: bool  # it costs so little that it is asked at every step

    def propose(self, asks: Sequence[Ask]) -> list[Tree]:
        """A tree for each, which may be empty. The caller chooses what of it to verify."""

    def finish(self, reply: Reply) -> None:
        """The reply has ended. It may never have been asked about."""

    def close(self) -> None: ...
