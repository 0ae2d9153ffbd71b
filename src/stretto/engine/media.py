"""A sequence's images, as the cache and the scheduler see them.

Each of their positions has a key in place of a token: a negative number of 62 bits that is made
from the pixels. So whatever compares tokens also compares images.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, groupby, pairwise

import numpy as np
from numpy.typing import NDArray

from stretto.core.batch import GIVEN, NEVER, Given, Span
from stretto.core.media import Placed, Run, Tile, pixel_bytes

_LONGEST_GAP = 32  # tokens between the runs of one image, or of a few that come together


class Media:
    def __init__(self, placed: Placed, tenant: str | None) -> None:
        """`tenant` is whose encodings it shares; None is nobody's."""
        self.placed, self.tenant = placed, tenant
        self.size = pixel_bytes(run for _, run in placed)
        self.encoded: dict[Tile, NDArray[np.float32]] = {}  # those that are about to be read
        self._ends = [start + run.length for start, run in placed]
        saved = (run.length - run.advance if run.columns else 0 for _, run in placed)
        self._lags = list(accumulate(saved, initial=0))  # before each run, and after the last

    @property
    def marks(self) -> tuple[int, ...]:
        """Where an image ends, since the next prompt may ask another thing about it."""
        starts = (*(start for start, _ in self.placed), NEVER)
        pairs = zip(self._ends, pairwise(starts), strict=True)
        return tuple(end for end, (_, following) in pairs if following - end > _LONGEST_GAP)

    def keyed(self, tokens: list[int]) -> list[int]:
        """A copy with keys in place of the placeholders."""
        tokens = tokens.copy()
        for start, run in self.placed:
            tokens[start : start + run.length] = _keys(run)
        return tokens

    def before(self, end: int) -> tuple[Placed, int]:
        """The runs that are whole there, and the last position up to it that cuts no run."""
        count = bisect_right(self._ends, end)
        return self.placed[:count], min([end, *(at for at, _ in self.placed[count : count + 1])])

    def missing(self, start: int, end: int) -> Iterator[tuple[int, Tile]]:
        """The tiles between them that are yet to be encoded, and from where each is needed."""
        for _, at, run in self._between(start, end):
            if run.tile not in self.encoded:
                yield max(at, start), run.tile

    def keep_only(self, start: int, end: int) -> None:
        needed = {run.tile for _, _, run in self._between(start, end)}
        self.encoded = {tile: rows for tile, rows in self.encoded.items() if tile in needed}

    def step_end(self, start: int, end: int) -> int:
        """Where to end a step, near `end`. Tokens that see one another must share a step."""
        end = next((at for at, _ in self.missing(start, end)), end)
        for _, at, run in self._between(end, end + 1) if end > start else ():
            if run.both_ways and at < end:
                return at if at > start else at + run.length
        return end

    def filled(self, span: Span) -> Span:
        """The span with its images' rows, their places for RoPE, and what each token sees."""
        start, count = span.start, len(span.tokens)
        lag = self._lags[bisect_right(self._ends, start)]
        if not (runs := list(self._between(start, start + count))):
            return span._replace(lag=lag)
        positions = np.arange(start, start + count, dtype=np.int32)
        places = np.repeat(positions[:, None] - lag, 3, axis=1)
        sights, values = np.stack([0 * positions, positions + 1], axis=1), []
        for index, at, run in runs:
            rows = np.arange(max(start - at, 0), min(start + count - at, run.length))
            own, end = rows + at - start, at + run.length - start
            values.append(self.encoded[run.tile][run.first + rows])
            if run.columns:
                grid = np.stack([0 * rows + run.time, *divmod(rows, run.columns)], axis=1)
                places[own] = at - self._lags[index] + grid
                places[end:] = positions[end:, None] - self._lags[index + 1]
            if run.both_ways:
                sights[own, 1] = at + run.length
        tokens = [GIVEN if token < 0 else token for token in span.tokens]
        return span._replace(tokens=tokens, given=Given(np.concatenate(values), places, sights))

    def _between(self, start: int, end: int) -> Iterator[tuple[int, int, Run]]:
        for index in range(bisect_right(self._ends, start), len(self.placed)):
            at, run = self.placed[index]
            if at >= end:
                return
            yield index, at, run


def as_text(tokens: Iterable[int], decode: Callable[[list[int]], str]) -> str:
    """A sequence's tokens for people to read, with a mark for each image or sound."""
    groups = groupby(tokens, lambda token: token < 0)
    return "".join("[media]" if are_keys else decode(list(own)) for are_keys, own in groups)


def _keys(run: Run) -> list[int]:
    seed = run.tile.digest + repr([int(number) for number in run[1:]]).encode()
    numbers = np.frombuffer(hashlib.shake_128(seed).digest(8 * run.length), "<u8")
    keys: list[int] = (numbers >> 2 | 1 << 63).view(np.int64).tolist()
    return keys
