"""Parts that a back end runs as one stage, on a chunk of rows at a time."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from stretto.backends.ops import Floats, Indices, Network, Ops, Rows, Stage
from stretto.core.batch import GIVEN, Given, Span, pages_for

CHUNK_ROWS = 240  # enough for the matrix kernels' full speed, and other users wait for no more

Integers = NDArray[np.int32]
Pauses = Generator[None, None, None]  # one after each chunk


class Part(Protocol):
    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows: ...


def through(ops: Ops[Rows], x: Rows, parts: Sequence[Part]) -> Rows:
    for part in parts:
        x = part(ops, x)
    return x


def chunks(rows: int) -> Iterator[slice]:
    return (slice(first, min(first + CHUNK_ROWS, rows)) for first in range(0, rows, CHUNK_ROWS))


class Chain:
    def __init__(self, width: int, *parts: Part) -> None:
        self.width, self._parts = width, parts
        self._stage: Stage | None = None

    def forward(self, ops: Ops[Rows]) -> Rows:
        return through(ops, ops.given(self.width), self._parts)

    def load(self, stage: Callable[[Network], Stage]) -> None:
        self._stage = stage(self)

    def compute(self, given: Given, first: int, total: int) -> Floats:
        """One chunk of so many rows in all."""
        assert self._stage, "the encoder has not been loaded"
        tokens, pages = [GIVEN] * len(given.values), list(range(pages_for(total)))
        return self._stage(Span(tokens, first, pages, 0, given=given))

    def over(self, x: Floats, out: Floats, order: Indices | None = None) -> Pauses:
        """For parts in which rows do not see one another. It merges rows to fill its width.

        `order` gives each result's row in `out`.
        """
        x = x.reshape(-1, self.width)
        for chunk in chunks(len(x)):
            rows = self.compute(Given(x[chunk]), chunk.start, len(x))
            out[chunk if order is None else order[chunk]] = rows
            yield

    def of(self, x: Floats, width: int) -> Generator[None, None, Floats]:
        """As `over`, into new rows so wide."""
        out = np.empty((x.size // self.width, width), np.float32)
        yield from self.over(x, out)
        return out
