"""Describes a step to the kernels, in one upload. kernels/step.cuh has the same layout."""

import struct
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stretto.backends.cuda.device import Address, Struct
from stretto.core.batch import GIVEN, PAGE_TOKENS, Capacity, Draw, Span, pages_for, place

if TYPE_CHECKING:
    from stretto.backends.cuda.groups import Groups

MOST_CANDIDATES = 128  # that the device selects
ROW = struct.Struct("13i")
SPAN = struct.Struct("5if8i")
_DRAW = struct.Struct("Q3d4i")
_STRESSED = 1 << 30


def _is_output(span: Span, index: int) -> bool:
    return index >= len(span.tokens) - span.outputs


_SELECTIONS: dict[str, Callable[[Span, int], bool]] = {
    "outputs": _is_output,
    "predicting": lambda span, index: not span.traits.embeds,
    "watched": lambda span, index: span.watched and _is_output(span, index),
    "given": lambda span, index: span.tokens[index] == GIVEN,
    "looked up": lambda span, index: span.tokens[index] != GIVEN,
}
Selection = tuple[str, ...]  # each keeps some of the rows that those before it have kept


class Rows(NamedTuple):
    """Which tokens the rows of a value belong to."""

    selection: Selection = ()
    groups: "Groups | None" = None  # then each token has several rows
    adapter: int = -1  # then there are no rows, unless some token of the step uses it


@dataclass
class Needs:
    """What a plan's ops read of the tables."""

    selections: dict[Selection, None] = field(default_factory=lambda: {(): None})
    pages: bool = False
    window_pages: bool = False
    states: bool = False


class Token(NamedTuple):
    span: int
    offset: int  # in the span
    parent: int  # a row, or -1
    position: int


class Words:
    """Arrays one after another, each at a multiple of 8 bytes."""

    def __init__(self) -> None:
        self.content = bytearray()

    def add(self, data: bytes) -> int:
        """Gives its offset, in words."""
        offset = len(self.content) // 4
        self.content += data
        self.content += bytes(len(data) % 8)
        return offset

    def add_ints(self, numbers: Sequence[int]) -> int:
        return self.add(struct.pack(f"{len(numbers)}i", *numbers))


class Step:
    """Steps of one `shape` launch the same kernels with the same arguments.

    So the tables whose sizes it decides come first, and the others are found by offsets in those.
    """

    base: Address  # of the tables, once they are uploaded

    def __init__(
        self, spans: Sequence[Span], needs: Needs, capacity: Capacity, spares: int, wanted: int
    ) -> None:
        self.spans, self.wanted, self._needs, self._capacity = spans, wanted, needs, capacity
        self._fixed, self._words, self._next_spare = Words(), Words(), -spares * PAGE_TOKENS
        self.tokens: list[Token] = []
        self.places: list[int] = []
        self._fixed.add(b"".join([row for n in range(len(spans)) for row in self._rows(n)]))
        self._spans = self._fixed.add(b"".join(map(self._span, spans)))
        self._origins: dict[Selection, Sequence[int]] = {}
        self._selections = {each: self._select(each) for each in needs.selections}
        adapters = sorted({use.adapter for span in spans for use in span.traits.adapters})
        self._adapters = {each: self._fixed.add(self._weights(each)) for each in adapters}
        paths = [*self._paths()] if needs.states else []
        self._path_table, self._path_count = self._fixed.add(b"".join(paths)), len(paths)

        self.longest = max(len(span.tokens) for span in spans)
        # Few values, so that a sequence seldom needs another graph as it grows
        pages = max(map(_pages_seen, spans))
        self.most_pages = 4 ** ((pages - 1).bit_length() + 1 >> 1)
        self.has_given = any(span.given for span in spans)
        self.has_steering = any(span.traits.steering for span in spans)
        self.has_drafts = any(span.parents for span in spans)

    @property
    def shape(self) -> Hashable:
        sizes = len(self.spans), self.longest, self.most_pages, self._path_count, self.wanted
        kinds = self.has_given, self.has_steering, self.has_drafts, *self._adapters
        return tuple(map(len, self._origins.values())), sizes, kinds

    @property
    def content(self) -> bytearray:
        return self._fixed.content + self._words.content

    def count(self, rows: Rows) -> int:
        if rows.adapter >= 0 and rows.adapter not in self._adapters:
            return 0
        return len(self._origins[rows.selection]) * (rows.groups.repeats if rows.groups else 1)

    def rows(self, rows: Rows) -> Struct:
        tables = self.base, self._at(self._spans), self._words_address
        origins, repeats = self._selections[rows.selection][0], rows.groups and rows.groups.repeats
        return *tables, self._at(origins), repeats or 1, self.count(rows)

    def tokens_of(self, rows: Rows) -> list[Token]:
        return [self.tokens[origin] for origin in self._origins[rows.selection]]

    def sources(self, rows: Rows) -> Address:
        """For each row, its number before the last selection."""
        return self._at(self._selections[rows.selection][1])

    def starts(self, rows: Rows) -> Address:
        """Each span's first row, and then the number of rows."""
        return self._at(self._selections[rows.selection][2])

    def adapter_weights(self, adapter: int) -> Address | None:
        return self._at(self._adapters[adapter]) if adapter in self._adapters else None

    @property
    def paths(self) -> Struct:
        return self._at(self._path_table), self._words_address, self._path_count

    def path_to(self, row: int) -> list[int]:
        path = []
        while row >= 0:
            path.append(row)
            row = self.tokens[row].parent
        return path[::-1]

    def places_in_pages(self, span: Span, position: int) -> tuple[int, int]:
        return (
            place(span.pages, position) if self._needs.pages else 0,
            place(span.window_pages, position) if self._needs.window_pages else 0,
        )

    @property
    def _words_address(self) -> Address:
        return self.base + len(self._fixed.content)

    def _at(self, offset: int) -> Address:
        return self.base + 4 * offset

    def _rows(self, number: int) -> Iterable[bytes]:
        span, first = self.spans[number], len(self.tokens)
        given, in_spares = span.given, is_tree(span)
        values = self._words.add(given.values.astype(np.float32).tobytes()) if given else -1
        coordinates = given.places.tolist() if given and given.places is not None else None
        sights = given.sights.tolist() if given and given.sights is not None else None
        position, parent = span.start, -1
        before = place(span.pages, position - 1) if position and self._needs.pages else 0
        for index, token in enumerate(span.tokens):
            if index:
                parent = first + (span.parents[index - 1] if span.parents else index - 1)
                position, before = self.tokens[parent].position + 1, self.places[parent]
            places = self._take_spare() if in_spares else self.places_in_pages(span, position)
            if min(places) < 0 and not in_spares:
                raise ValueError("a page is outside the cache")
            own_values = -1
            if given and token == GIVEN:
                own_values, values = values, values + given.values.shape[1]
            self.tokens.append(Token(number, index, parent, position))
            self.places.append(places[0])
            yield ROW.pack(
                *(max(token, 0), position, number, parent, *places, before, own_values),
                *(coordinates[index] if coordinates else [position - span.lag] * 3),
                *(sights[index] if sights else (-1, -1)),
            )

    def _take_spare(self) -> tuple[int, int]:
        if (spare := self._next_spare) == 0:
            raise ValueError("the drafts have more rows than a step")
        self._next_spare += 1
        return spare, spare

    def _span(self, span: Span) -> bytes:
        traits, resident, end = span.traits, span.resident, span.start + len(span.tokens)
        pages = self._table(span, span.pages, self._capacity.pages) if self._needs.pages else ()
        windows: Sequence[int] = ()
        if self._needs.window_pages:
            windows = self._table(span, span.window_pages, self._capacity.window_pages)
        used = (span.new_state, span.old_state)[: 1 + bool(span.start)]
        if self._needs.states and not all(0 <= state < self._capacity.states for state in used):
            raise ValueError("a state is outside the cache")
        if resident:
            flags = dict.fromkeys(resident.chosen, 0) | dict.fromkeys(resident.stressed, _STRESSED)
            pages = [
                page | flags.get(index, 0) if index in flags or index >= resident.recent else -1
                for index, page in enumerate(pages)
            ]
        return SPAN.pack(
            *(span.start, end, is_tree(span), *map(self._words.add_ints, (pages, windows))),
            *(resident.stress if resident else 0, span.old_state, span.new_state),
            *(traits.stretched, traits.second_segment),
            *(self._words.add(traits.steering), len(traits.steering) // 4),
            span.given.values.shape[1] if span.given else 0,
            self._draw(traits.draw),
        )

    def _table(self, span: Span, pages: Sequence[int], capacity: int) -> Sequence[int]:
        """Checked, since a stray access would end every request on the device."""
        seen = pages[: (count := _pages_seen(span))]
        if len(seen) < count or max(seen) >= capacity:
            raise ValueError("a page is outside the cache")
        return seen

    def _draw(self, draw: Draw | None) -> int:
        if not draw or draw.top_k + len(draw.banned) > MOST_CANDIDATES:
            return -1
        shaping, banned = (draw.top_p, draw.min_p, draw.temperature), draw.banned
        head = _DRAW.pack(draw.key, *shaping, draw.first_position, draw.top_k, len(banned), 0)
        return self._words.add(head + struct.pack(f"{len(banned)}i", *banned))

    def _select(self, selection: Selection) -> tuple[int, ...]:
        origins: Sequence[int] = range(len(self.tokens))
        sources = origins
        if selection:
            keeps, among = _SELECTIONS[selection[-1]], self._origins[selection[:-1]]
            tokens = enumerate(self.tokens[row] for row in among)
            sources = [i for i, token in tokens if keeps(self.spans[token.span], token.offset)]
            origins = [among[source] for source in sources]
        self._origins[selection] = origins
        counts = [0] * (len(self.spans) + 1)
        for row in origins:
            counts[self.tokens[row].span + 1] += 1
        return tuple(map(self._fixed.add_ints, (origins, sources, [*accumulate(counts)])))

    def _weights(self, adapter: int) -> bytes:
        def weight(token: Token) -> float:
            uses = (use for use in self.spans[token.span].traits.adapters if use.adapter == adapter)
            return sum(use.scale for use in uses if token.position >= use.first_position)

        return struct.pack(f"{len(self.tokens)}f", *map(weight, self.tokens))

    def _paths(self) -> Iterable[bytes]:
        """One ends wherever the next row is not a child."""
        done = 0
        for row, token in enumerate(self.tokens):
            if row + 1 == len(self.tokens) or self.tokens[row + 1].parent != row:
                path, leaves_state = self.path_to(row), not self.spans[token.span].parents
                rows = self._words.add_ints(path)
                yield struct.pack("4i", rows, len(path), row + 1 - done, leaves_state)
                done = row + 1


def _pages_seen(span: Span) -> int:
    """An encoder's rows see those of later steps, whose keys have been stored beforehand."""
    if span.given and span.given.sights is not None:
        return pages_for(max(span.start + len(span.tokens), int(span.given.sights.max())))
    return pages_for(span.start + (1 if is_tree(span) else len(span.tokens)))


def is_tree(span: Span) -> bool:
    """A draft that is a chain is written to the pages like any span."""
    return any(parent != index for index, parent in enumerate(span.parents))
