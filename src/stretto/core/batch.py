"""What the engine hands to a back end for one step, and what it gets back."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

PAGE_TOKENS = 32
NEVER = 2**31 - 1  # a position that no sequence reaches
GIVEN = -1  # in a span, a token whose input is not looked up


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def place(pages: Sequence[int], position: int) -> int:
    """Where a sequence's token lies, among the slots of all pages."""
    return pages[position // PAGE_TOKENS] * PAGE_TOKENS + position % PAGE_TOKENS


class Capacity(NamedTuple):
    pages: int
    window_pages: int = 0
    states: int = 0


class Layout(NamedTuple):
    """What a network keeps of a sequence, and in how many bytes."""

    page_bytes: int = 0  # of the layers that see all earlier positions
    window_page_bytes: int = 0  # of those that see only the last `window`
    state_bytes: int = 0  # of the recurrent ones
    window: int = 0
    causal: bool = True  # if not, a sequence is computed in one step, and nothing is kept
    movable: bool = False  # all that it keeps can be given other positions by a `Move`

    def bytes_of(self, capacity: Capacity) -> int:
        pages, windows, states = capacity
        return (
            pages * self.page_bytes + windows * self.window_page_bytes + states * self.state_bytes
        )


class Stores(NamedTuple):
    """Each gives the memory behind a number, for saving it and putting it back."""

    pages: Callable[[int], memoryview]
    window_pages: Callable[[int], memoryview]
    states: Callable[[int], memoryview]
    # On a device, those give copies. This takes one back, by its kind's index and its number.
    put_back: Callable[[int, int, memoryview], None] = lambda kind, number, memory: None


class Draw(NamedTuple):
    """The usual sampler chain, which a back end may run itself to spare Python the work."""

    key: int  # of the noise
    first_position: int  # of the reply
    top_k: int
    top_p: float
    min_p: float
    temperature: float
    banned: Sequence[int]


class AdapterUse(NamedTuple):
    adapter: int
    scale: float
    first_position: int = 0


class Traits(NamedTuple):
    """How one sequence is computed, besides its tokens."""

    embeds: bool = False  # its outputs are hidden states, not logits
    stretched: bool = False  # it is long enough for LongRoPE's second set of frequencies
    second_segment: int = NEVER  # where a pair's second text starts
    adapters: tuple[AdapterUse, ...] = ()
    steering: bytes = b""  # float32: a vector to add after each block
    draw: Draw | None = None

    @property
    def numerics(self) -> "Traits":
        """Only the traits that change the keys and values."""
        return self._replace(embeds=False, draw=None)


class Given(NamedTuple):
    """What a span has besides its tokens: an image's rows, or an encoder's inputs."""

    values: "NDArray[np.float32]"  # a row for each token that is GIVEN
    # For every token, if at all:
    places: "NDArray[np.int32] | None" = None  # its three coordinates for RoPE
    sights: "NDArray[np.int32] | None" = None  # the first position that it sees, and the end


class Resident(NamedTuple):
    """The pages that layers without a window attend to, by their index in the sequence."""

    chosen: Sequence[int]  # ascending, from 0
    recent: int  # the first of the latest pages, which are all seen
    stressed: Sequence[int] = ()  # of the chosen ones
    stress: float = 0  # is added to the scores of their keys

    def has(self, page: int) -> bool:
        return page >= self.recent or page in self.chosen


class Span(NamedTuple):
    """Consecutive tokens of one sequence: a chunk of a prompt, or a token that was just written."""

    tokens: Sequence[int]
    start: int  # position of the first token
    pages: Sequence[int]  # the sequence's pages, from position 0
    outputs: int  # how many of the last tokens need logits or hidden states
    window_pages: Sequence[int] = ()  # likewise from position 0; -1 where they have expired
    old_state: int = -1  # the recurrent state that it reads, unless it starts at 0
    new_state: int = -1  # and the one that it writes
    traits: Traits = Traits()
    lag: int = 0  # RoPE takes each position to be this much less
    # If the tokens after the first are a draft: the index of each one's parent. All are outputs.
    # Rows should come depth first, the likeliest path first, since each branch costs attention.
    parents: Sequence[int] = ()
    given: Given | None = None
    resident: Resident | None = None  # under context paging; otherwise it sees all pages
    watched: bool = False  # the back end keeps the queries of its outputs


class Move(NamedTuple):
    """Keys and values that change `place`. All are read before any is written."""

    sources: Sequence[int]
    targets: Sequence[int]
    turns: Sequence[int]  # how many positions RoPE adds to each key
    stretched: bool = False


Copies = Sequence[tuple[int, int]]  # (from, to) pages, copied in order before all else


class Batch(NamedTuple):
    spans: Sequence[Span]
    copies: Copies = ()
    window_copies: Copies = ()
    candidates: int = 1  # how many to return for each row of logits


class Candidates(NamedTuple):
    """The likeliest tokens of a row of logits, best first; of equals, the lower id."""

    tokens: list[int]
    logits: list[float]
    log_total: float  # log(sum(exp(logit))) over the whole row
    drawn: int = -1  # by the span's `Draw`, if the back end has run it
