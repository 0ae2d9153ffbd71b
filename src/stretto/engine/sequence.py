"""What the scheduler knows of a request."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from stretto.cache.lease import Lease
from stretto.cache.pool import Pool, Prefix
from stretto.cache.tree import Scope, Tokens
from stretto.core.batch import Traits
from stretto.engine.feed import Feed
from stretto.engine.lossy.view import View
from stretto.engine.media import Media


class Source(Protocol):
    """Has a prefix of a sequence outside the pool."""

    def beats(self, prefix: Prefix) -> bool:
        """Whether to load it, given what the pool has."""

    def load(self, pool: Pool, lease: Lease) -> Iterator[None]:
        """Adds it to the tree, a piece at a time."""


class Hit(NamedTuple):
    """How a sequence met the cache when it was admitted."""

    matched: int = 0  # tokens that a cached sequence begins with too
    instead: Tokens = ()  # how that one goes on
    from_disk: int = 0
    shifted: int = 0  # tokens that were computed in another context


@dataclass(eq=False)
class Sequence:
    """Its work is always the same: to compute `tokens[computed:]`."""

    tokens: list[int]
    tenant: str | None  # whose prefixes it shares; None shares nothing
    traits: Traits = field(default_factory=Traits)
    every_row: bool = False  # all its tokens have outputs, and not only the last
    turn: int = 0  # how many sequences of the same call come before it
    slot: int = -1  # the latest that it had
    pinned: bool = False  # it waits for that slot
    preferred_slots: tuple[int, ...] = ()
    marks: tuple[int, ...] = ()  # where later prompts are likely to branch off
    source: Source | None = None  # the disk tier or a slot file, until that is loaded
    least_run: int = 0  # if not 0, runs of this many tokens may be moved from other positions
    # Tokens at its end that are never computed. A hit does not cover the last token, so a sequence
    # that needs only its state has one of these.
    padding: int = 0
    media: Media | None = None
    feed: Feed | None = None
    view: View | None = None  # under context paging

    # The scheduler's own
    queue_order: tuple[int, int] = (0, 0)  # its round, and its number of arrival
    computed: int = 0
    lease: Lease | None = None
    lossy: bool = False  # it has state that was moved from other positions
    hit: Hit = field(default_factory=Hit)
    in_ram: int | None = None  # how much was cached before its source was loaded
    # While pieces are moving from or to a file, it holds its lease and gets no work.
    transfer: Iterator[None] | None = None

    @property
    def pending(self) -> int:
        return len(self.tokens) - self.padding - self.computed

    @property
    def is_ready(self) -> bool:
        """Whether a step can compute its next token."""
        if self.media and any(self.media.missing(self.computed, self.computed + 1)):
            return False
        if self.feed and self.computed not in self.feed.encoded:
            return False
        if self.view and self.awaits_scoring:
            return False
        return self.pending > 0 and not self.transfer

    @property
    def awaits_scoring(self) -> bool:
        is_due = self.view is not None and self.computed >= self.view.due
        return is_due and self.pending > 0 and not self.transfer

    @property
    def reusable(self) -> list[int]:
        """What to look for in the cache. A question must first have chosen its pages."""
        view = self.view
        return (
            self.tokens[: view.question.start + 1] if view and view.awaits_question else self.tokens
        )

    @property
    def scope(self) -> Scope | None:
        return None if self.tenant is None else Scope(self.tenant, self.traits.numerics, self.lossy)


Fail = Callable[[Sequence, Exception], None]  # ends a sequence's request, unless that has ended
