"""Finds a prompt's tokens at other positions in a recent sequence, so that they can be moved."""

from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from stretto.cache.tree import Node, Scope, common_length
from stretto.core.batch import Move, place

_REMEMBERED = 32  # sequences
_MOST_OCCURRENCES = 16  # of a run's beginning, among which the longest is chosen


class Graft(NamedTuple):
    """Where a donor has each of a prompt's first tokens."""

    pages: list[int]
    positions: list[int]

    def move(self, pages: Sequence[int], start: int) -> Move:
        """What brings the donor's keys and values into those pages, from `start` on."""
        pairs = list(enumerate(self.positions[start:], start))
        return Move(
            [place(self.pages, old) for _, old in pairs],
            [place(pages, new) for new, _ in pairs],
            [new - old for new, old in pairs],
        )


class Donors:
    """The latest sequences, each by its last page."""

    def __init__(self) -> None:
        self._ends: deque[tuple[Scope, Node]] = deque(maxlen=_REMEMBERED)

    def note(self, scope: Scope, last: Node) -> None:
        self._ends.appendleft((scope._replace(lossy=False), last))

    def best(self, tokens: list[int], scope: Scope, least_run: int) -> Graft:
        """The longest graft, never with the last token. Valid until the pool changes."""
        wanted, best = array("i", tokens[:-1]), Graft([], [])
        for nodes in (last.lineage() for own, last in self._ends if own == scope):
            donor = array("i", chain.from_iterable(node.tokens for node in nodes))
            if len(positions := _positions(donor, wanted, least_run)) > len(best.positions):
                best = Graft([node.number for node in nodes], positions)
        return best


def _positions(donor: "array[int]", wanted: "array[int]", least_run: int) -> list[int]:
    """The common prefix, and then run after run, for as long as only deletions lie between."""
    start = common_length(donor, wanted)
    positions, text = list(range(start)), donor.tobytes()
    while len(rest := wanted[len(positions) :]) >= least_run:
        found = islice(_occurrences(text, rest[:least_run], start), _MOST_OCCURRENCES)
        if not (runs := [range(at, at + common_length(donor[at:], rest)) for at in found]):
            break
        positions += (run := max(runs, key=len))
        start = run.stop
    return positions


def _occurrences(text: bytes, run: "array[int]", start: int) -> Iterator[int]:
    sought, size = run.tobytes(), run.itemsize
    offset = start * size - 1
    while (offset := text.find(sought, offset + 1)) >= 0:
        if offset % size == 0:
            yield offset // size
