"""How a patch is told where it lies: by tables that are added to it, or by RoPE."""

import math
from abc import ABC, abstractmethod

import numpy as np

from stretto.backends.ops import Floats, Indices, Rope
from stretto.models.vision.patches import Grid
from stretto.models.vision.source import VisionSource

TABLE = "v.position_embd.weight"
ROW, COLUMN = 1, 2  # among a patch's places


class Table(ABC):
    def __init__(self, source: VisionSource, *shape: int) -> None:
        self._tensor = source.tensor(TABLE, *shape, source.width)
        self._values: Floats = np.zeros(0, np.float32)
        self.class_row: Floats | None = None  # of a class token, which goes before the patches

    def load(self) -> None:
        self._values = self._tensor.to_floats()
        self._tensor.release()

    @abstractmethod
    def of(self, grid: Grid, chunk: slice) -> Floats:
        """What is added to those patches."""


class FixedTable(Table):
    """A row for each patch of a square, after one for any class token."""

    def __init__(self, source: VisionSource, side: int) -> None:
        self._class_token = source.optional_floats("v.class_embd", source.width)
        self._first = int(self._class_token is not None)
        super().__init__(source, self._first + side**2)

    def load(self) -> None:
        super().load()
        if self._class_token is not None:
            self.class_row = self._class_token + self._values[0]

    def of(self, grid: Grid, chunk: slice) -> Floats:
        indices: Indices = self._first + grid.rows[chunk] * grid.width + grid.columns[chunk]
        return self._values[indices]


class StretchedTable(Table):
    """A square table, stretched bilinearly so that its corners meet the tile's."""

    def __init__(self, source: VisionSource) -> None:
        self._side = math.isqrt(source.extent(TABLE, -2))
        super().__init__(source, self._side**2)

    def of(self, grid: Grid, chunk: slice) -> Floats:
        total = np.zeros((len(grid.rows[chunk]), self._values.shape[1]), np.float32)
        for row, row_share in self._neighbours(grid.rows[chunk], grid.height):
            for column, share in self._neighbours(grid.columns[chunk], grid.width):
                total += self._values[row * self._side + column] * (row_share * share)[:, None]
        return total

    def _neighbours(self, indices: Indices, length: int) -> list[tuple[Indices, Floats]]:
        places = indices * (self._side - 1) / max(length - 1, 1)
        before = places.astype(np.int64)
        share = (places - before).astype(np.float32)
        return [(before, 1 - share), (np.minimum(before + 1, self._side - 1), share)]


class AxisTables(Table):
    """One for columns, and one for rows."""

    def __init__(self, source: VisionSource) -> None:
        self.length = source.extent(TABLE, -2)
        super().__init__(source, 2, self.length)

    def of(self, grid: Grid, chunk: slice) -> Floats:
        return np.asarray(self._values[0, grid.columns[chunk]] + self._values[1, grid.rows[chunk]])


def axial_rope(
    source: VisionSource,
    base: float,
    axes: tuple[int, int] = (ROW, COLUMN),
    *,
    alternating: bool = False,
    adjacent: bool = False,
) -> Rope:
    """Half of the pairs turn with each axis: at the same frequencies, or else at alternate ones."""
    if (size := source.head_size) % 4:
        raise source.file.corrupt(f"RoPE on two axes in {size} dimensions")
    frequencies = (base ** -(np.arange(0, size, 2) / size)).astype(np.float32)
    both = np.concatenate([frequencies[::2], frequencies[int(alternating) :: 2]])
    return Rope(size, both, adjacent=adjacent, axes=np.repeat(axes, size // 4).tolist())
