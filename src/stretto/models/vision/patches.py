"""How a tile is cut into patches, in which order they stand, and which see one another."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stretto.backends.ops import Floats, Indices, Linear, Ops, Rows
from stretto.core.media import Tile
from stretto.models.stages.chain import Integers
from stretto.models.vision.source import VisionSource


class Grid(NamedTuple):
    """A tile's patches. Those of a token are consecutive, so merging them moves nothing."""

    height: int
    width: int
    rows: Indices  # of each patch
    columns: Indices
    tokens: Indices  # each token's number in row-major order
    windows: Integers  # for each patch, the first of its window and the end


@dataclass(frozen=True)
class Cut:
    patch: int  # pixels on a side
    merge: int  # patches on a token's side
    size: int = 0  # pixels on a side, if all tiles are one square
    window: int = 0  # tokens on a window's side
    frames: int = 1
    longest: int = 2**16  # patches on a side

    @classmethod
    def square(cls, source: VisionSource, merge: int) -> "Cut":
        size, patch = source.count("vision.image_size"), source.patch_size
        if size < patch or size // patch % merge:
            raise source.file.corrupt(f"{size // patch} patches cannot be merged by {merge}")
        return cls(patch, merge, size)

    @property
    def side(self) -> int:
        """Of the square, in patches. Pixels that are left over belong to none."""
        return self.size // self.patch

    def token_grid(self, tile: Tile) -> tuple[int, int]:
        shape, unit = tile.values.shape, self.patch * self.merge
        if len(shape) != 4 or shape[3] != 3 or not 0 < shape[0] <= self.frames:
            raise ValueError(f"a tile has the shape {shape}, not up to {self.frames} RGB frames")
        height, width = shape[1:3]
        if self.size and not height == width == self.size:
            raise ValueError(f"a tile is {width}x{height} pixels, not {self.size}x{self.size}")
        longest = self.longest * self.patch
        if not self.size and any(side % unit or not 0 < side <= longest for side in shape[1:3]):
            raise ValueError(
                f"a tile is {width}x{height} pixels, but its sides must be multiples of {unit}, "
                f"up to {longest}"
            )
        return height // unit, width // unit

    def grid(self, tile: Tile) -> Grid:
        (height, width), merge = self.token_grid(tile), self.merge
        rows, columns = np.divmod(np.arange(height * width), width)
        side = self.window or max(height, width)
        windows = rows // side * width + columns // side
        order = np.argsort(windows, kind="stable")
        windows = np.repeat(windows[order], merge**2)
        bounds = windows.searchsorted(windows, "left"), windows.searchsorted(windows, "right")
        down, across = np.divmod(np.arange(merge**2), merge)
        return Grid(
            height * merge,
            width * merge,
            (rows[order, None] * merge + down).ravel(),
            (columns[order, None] * merge + across).ravel(),
            order,
            np.stack(bounds, axis=1).astype(np.int32),
        )


class PatchEmbedding:
    """A convolution whose stride is its size, and so a matrix for each frame."""

    def __init__(self, source: VisionSource, cut: Cut, *, centered: bool = False) -> None:
        """If `centered`, pixels run from -1 to 1 whatever the file says."""
        self._cut, self._inputs, self._linears = cut, 3 * cut.patch**2, []
        bias = source.optional_floats("v.patch_embd.bias", source.width)
        for frame, suffix in enumerate(("", ".1")[: cut.frames]):
            name = f"v.patch_embd.weight{suffix}"
            kernel = source.tensor(name, source.width, 3, cut.patch, cut.patch)
            matrix = kernel.reshaped(source.width, self._inputs)
            self._linears.append(Linear(matrix, None if frame else bias))
        self.width = cut.frames * self._inputs
        mean = deviation = np.full(3, 0.5, np.float32)
        if not centered:
            mean, deviation = source.colors("image_mean"), source.colors("image_std")
        self._mean = np.tile(np.repeat(255 * mean, cut.patch**2), cut.frames)
        self._deviation = np.tile(np.repeat(255 * deviation, cut.patch**2), cut.frames)

    def inputs(self, tile: Tile, grid: Grid, chunk: slice) -> Floats:
        """Some patches' normalized values: by frame, color, row and column."""
        patch = self._cut.patch
        pixels = tile.values[:, : grid.height * patch, : grid.width * patch]
        pixels = pixels.reshape(len(pixels), grid.height, patch, grid.width, patch, 3)
        patches = pixels.transpose(1, 3, 0, 5, 2, 4)[grid.rows[chunk], grid.columns[chunk]]
        values = np.empty((len(patches), self._cut.frames, 3, patch, patch), np.float32)
        values[:] = patches  # a still fills every frame
        return (values.reshape(len(patches), -1) - self._mean) / self._deviation

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        if len(self._linears) == 1:
            return ops.project(x, *self._linears)[0]
        first, second = (ops.columns([x], own) for own in np.split(np.arange(self.width), 2))
        (y,) = ops.project(first, self._linears[0])
        return ops.project_onto(y, second, self._linears[1])
