"""A sequence whose every position needs a row of sound, which may not have arrived."""

import time
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from stretto.core.batch import GIVEN, Given, Span

Floats = NDArray[np.float32]  # the scheduler imports nothing of the back ends


class Feed:
    def __init__(self, inputs: Callable[[Sequence[int], Floats], Floats]) -> None:
        """`inputs` joins tokens and their rows."""
        self._inputs, self._rows = inputs, np.empty((0, 0), np.float32)
        self.frames: deque[Floats] = deque()  # for each position that is yet to be encoded
        self.encoded = range(0)  # the positions whose rows are at hand
        self.latest = time.monotonic()  # when sound last came

    def add(self, frames: Floats) -> None:
        self.frames.extend(frames)
        self.latest = time.monotonic()

    def take(self, most: int) -> Floats:
        return np.concatenate([self.frames.popleft() for _ in range(min(most, len(self.frames)))])

    def go_on(self, rows: Floats) -> None:
        self._rows, self.encoded = rows, range(self.encoded.stop, self.encoded.stop + len(rows))

    def filled(self, span: Span) -> Span:
        rows = self._rows[span.start - self.encoded.start :][: len(span.tokens)]
        given = Given(self._inputs(span.tokens, rows))
        return span._replace(tokens=[GIVEN] * len(rows), given=given)
