"""Weights on the device. kernels/matrix.cuh describes their layouts."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from stretto.backends.cuda.device import Address, Launch, Struct, by_thread, round_up
from stretto.backends.cuda.memory import Arena, Buffer
from stretto.backends.cuda.values import TILE_COLUMNS
from stretto.weights.model_file import Tensor

STRIP_ROWS = 16
_UNIT_COLUMNS = 32
# The bytes of a unit
_PACKED = dict.fromkeys(["Q4_0", "IQ4_NL", "IQ4_XS", "MXFP4"], 18.0)
_PACKED |= {"Q5_0": 22, "Q8_0": 34, "Q4_K": 18.5, "Q5_K": 22.5, "Q6_K": 26.5}
_FLOATS = "F32", "F16", "BF16"
_ON_GRIDS = "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"
_PLAIN = "Q4_1", "Q5_1", "Q2_K", "Q3_K", *_ON_GRIDS


def layout_of(format_name: str) -> str:
    if format_name in _FLOATS:
        return "Halves"
    return f"{'Packed' if format_name in _PACKED else 'Plain'}<{format_name}>"


class Matrix(NamedTuple):
    layout: str
    data: Address
    grid: Address | None
    slots: Address | None
    groups: int
    rows: int
    columns: int

    @property
    def struct(self) -> Struct:
        return self[1:]

    @property
    def padded_columns(self) -> int:
        return round_up(self.columns, TILE_COLUMNS)

    @property
    def bytes_as_halves(self) -> int:
        return 2 * self.groups * self.rows * self.padded_columns

    def to_halves(self, address: Address) -> Launch:
        return self.convert(f"ToHalves<{self.layout}>", self._replace(data=address), 0)

    def convert(self, kernel: str, to: "Matrix", first_group: int) -> Launch:
        units = self.groups * self.rows * self.padded_columns // _UNIT_COLUMNS
        return by_thread(kernel, units, self.struct, to.struct, first_group)


class Matrices:
    """Each is loaded once, also when it is both the embedding table and the output head."""

    def __init__(self, arena: Arena, on_loaded: Callable[[int], object]) -> None:
        self._arena, self._device, self._on_loaded = arena, arena.device, on_loaded
        self._loaded: dict[Tensor, Matrix] = {}
        self._grids: dict[str, Address | None] = {}
        self._passing, self._streamed = (
            Buffer(arena),
            defaultdict[int, Buffer](lambda: Buffer(arena)),
        )

    def __getitem__(self, weight: Tensor) -> Matrix:
        if weight not in self._loaded:
            matrix = self._loaded[weight] = self.empty(weight, len(weight.data))
            self.fill(matrix, 0, weight, weight.data)
            weight.release()
            self._on_loaded(weight.size)
        return self._loaded[weight]

    def describe(self, weight: Tensor) -> Matrix:
        """It has no memory."""
        if (name := weight.format.name) not in (*_PACKED, *_FLOATS, *_PLAIN):
            raise weight.unsupported()
        *groups, rows, columns = 1, *weight.shape
        shape = math.prod(groups), rows, columns
        return Matrix(layout_of(name), Address(0), self._grid(name), None, *shape)

    def empty(self, weight: Tensor, groups: int) -> Matrix:
        matrix = self.describe(weight)._replace(groups=groups)
        return matrix._replace(data=self._arena.keep(_size(matrix, weight)))

    def stream(self, weight: Tensor, place: int) -> Matrix:
        """It lasts until another is streamed to that place."""
        matrix = self.describe(weight)
        matrix = matrix._replace(data=self._streamed[place].reserve(_size(matrix, weight)))
        self.fill(matrix, 0, weight, weight.data)
        return matrix

    def fill(self, matrix: Matrix, first: int, weight: Tensor, data: NDArray[np.uint8]) -> None:
        """`data` is some of the weight's groups, and `first` where they go."""
        if (name := weight.format.name) in _PLAIN:
            return self._device.upload(
                matrix.data + first * data[0].nbytes, np.ascontiguousarray(data)
            )
        plain = matrix._replace(data=self._passing.fill(data), groups=len(data))
        kernel = f"ToHalves<Plain<{name}>>" if name in _FLOATS else f"Pack<{name}>"
        return self._device.launch(plain.convert(kernel, matrix, first))

    def free_scratch(self) -> None:
        self._passing.replace(0)

    def _grid(self, name: str) -> Address | None:
        if name in _ON_GRIDS and name not in self._grids:
            kind = getattr(gguf.quants, name.replace("IQ1_M", "IQ1_S"))
            kind.init_grid()
            self._grids[name] = self._arena.constant(kind.grid, np.int8)
        return self._grids.get(name)


def _size(matrix: Matrix, weight: Tensor) -> int:
    if (name := weight.format.name) in _FLOATS:
        return matrix.bytes_as_halves
    if name in _PLAIN:
        return matrix.groups * weight.size // len(weight.data)
    rows = matrix.groups * round_up(matrix.rows, STRIP_ROWS)
    return int(rows * matrix.padded_columns // _UNIT_COLUMNS * _PACKED[name])
