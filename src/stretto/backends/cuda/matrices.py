"""Weights on the device. kernels/matrix.cuh describes their layouts."""

import math
from collections.abc import Callable
from typing import NamedTuple

import gguf
import numpy as np

from stretto.backends.cuda.device import Address, Launch, Struct, by_thread, round_up
from stretto.backends.cuda.memory import Arena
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
        return self.convert(f"ToHalves<{self.layout}>", address)

    def convert(self, kernel: str, address: Address) -> Launch:
        units = self.groups * self.rows * self.padded_columns // _UNIT_COLUMNS
        return by_thread(kernel, units, self.struct, self._replace(data=address).struct)


class Matrices:
    """Each is loaded once, also when it is both the embedding table and the output head."""

    def __init__(self, arena: Arena, on_loaded: Callable[[int], object]) -> None:
        self._arena, self._on_loaded = arena, on_loaded
        self._loaded: dict[Tensor, Matrix] = {}
        self._grids: dict[str, Address | None] = {}

    def __getitem__(self, weight: Tensor) -> Matrix:
        if weight not in self._loaded:
            self._loaded[weight] = self._load(weight)
            weight.release()
            self._on_loaded(weight.size)
        return self._loaded[weight]

    def _load(self, weight: Tensor) -> Matrix:
        name, arena, device = weight.format.name, self._arena, self._arena.device
        if name not in (*_PACKED, *_FLOATS, *_PLAIN):
            raise weight.unsupported()
        *groups, rows, columns = 1, *weight.shape
        shape, layout = (math.prod(groups), rows, columns), f"Plain<{name}>"
        if name in _PLAIN:
            device.upload(address := arena.keep(weight.size), np.ascontiguousarray(weight.data))
            return Matrix(layout, address, self._grid(name), *shape)

        passing = device.allocate(weight.size)
        device.upload(passing.address, np.ascontiguousarray(weight.data))
        plain = Matrix(layout, passing.address, None, *shape)
        if name in _FLOATS:
            device.launch(plain.to_halves(address := arena.keep(plain.bytes_as_halves)))
        else:
            units = shape[0] * round_up(rows, STRIP_ROWS) * plain.padded_columns // _UNIT_COLUMNS
            address = arena.keep(int(units * _PACKED[name]))
            device.launch(plain.convert(f"Pack<{name}>", address))
        device.wait()
        return Matrix(layout_of(name), address, None, *shape)

    def _grid(self, name: str) -> Address | None:
        if name in _ON_GRIDS and name not in self._grids:
            kind = getattr(gguf.quants, name.replace("IQ1_M", "IQ1_S"))
            kind.init_grid()
            self._grids[name] = self._arena.constant(kind.grid, np.int8)
        return self._grids.get(name)
