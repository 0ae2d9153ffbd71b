"""The memory behind pages and recurrent states. Each holds all layers in one piece."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from stretto.backends.cuda.device import Address, Struct, round_up
from stretto.backends.cuda.memory import Arena, Buffer
from stretto.backends.ops import PagedLayer, kept_by
from stretto.core.batch import PAGE_TOKENS, Capacity, Copies, Layout, Stores, pages_for
from stretto.core.errors import StrettoError
from stretto.core.settings import EngineSettings

CACHE_BLOCK = 32  # heads are padded to a multiple
_CACHE_TYPES = {"f16": ("F16Cache", 64), "q8_0": ("Q8Cache", 34)}  # with the bytes of a block


class Sheets(NamedTuple):
    """Where a layer lies in the pages: a `Layer` of kernels/pages.cuh."""

    first: Address
    page_bytes: int
    head_bytes: int
    key_bytes: int
    heads: int
    key_size: int
    value_size: int
    expires: bool

    def of_head(self, head: int) -> "Sheets":
        return self._replace(first=self.first + head * self.head_bytes, heads=1)


class Pool:
    """Pieces of one size. The spare ones have negative numbers."""

    def __init__(self, arena: Arena, spares: int = 0) -> None:
        self._device, self._buffer, self._spares = arena.device, Buffer(arena), spares
        self.size = self.count = 0
        self._offsets: dict[Hashable, int] = {}

    def add(self, part: Hashable, size: int) -> None:
        """All come before `allocate`."""
        if part not in self._offsets:
            self._offsets[part], self.size = self.size, self.size + round_up(size, 16)

    def allocate(self, count: int) -> None:
        self.count = 0
        self._buffer.replace((self._spares + count) * self.size)
        self.count = count

    def first(self, part: Hashable) -> Address:
        return self._piece(0) + self._offsets[part]

    def copy(self, copies: Copies) -> None:
        for source, target in copies if self.size else ():
            self._device.copy(self._checked(target), self._checked(source), self.size)

    def read(self, number: int) -> memoryview:
        piece = np.empty(self.size, np.uint8)
        if self.size:
            self._device.peek(self._checked(number), piece)
        return piece.data

    def write(self, number: int, content: memoryview) -> None:
        if self.size:
            self._device.upload(self._checked(number), np.frombuffer(content, np.uint8, self.size))
            self._device.wait()

    def _checked(self, number: int) -> Address:
        if not 0 <= number < self.count:
            raise ValueError("a page or state is outside the cache")
        return self._piece(number)

    def _piece(self, number: int) -> Address:
        return self._buffer.address + (self._spares + number) * self.size


class Pools:
    def __init__(self, arena: Arena, settings: EngineSettings, *, verifies_drafts: bool) -> None:
        kinds = settings.cache_type_k, settings.cache_type_v
        if unknown := [kind for kind in kinds if kind not in _CACHE_TYPES]:
            raise StrettoError(f"a GPU has no cache type {unknown[0]}; use f16 or q8_0")
        self.formats, self._block_bytes = zip(*(_CACHE_TYPES[kind] for kind in kinds), strict=True)
        self.spares = pages_for(settings.batch) * verifies_drafts  # for draft trees
        self.pages, self.windows = Pool(arena, self.spares), Pool(arena, self.spares)
        self.states = Pool(arena)
        self.layers: dict[PagedLayer, None] = {}
        self._all = self.pages, self.windows, self.states

    def add_layer(self, layer: PagedLayer) -> None:
        self.layers[layer] = None
        self._pool_of(layer).add(layer, layer.heads * sum(self._sheet_bytes(layer)))

    def layer(self, layer: PagedLayer) -> Sheets:
        pool, (keys, values) = self._pool_of(layer), self._sheet_bytes(layer)
        shape = layer.heads, layer.key_size, layer.value_size, layer.expires
        return Sheets(pool.first(layer), pool.size, keys + values, keys, *shape)

    def state(self, part: Hashable) -> Struct:
        return self.states.first(part), self.states.size // 4

    def kernel(self, name: str, *sizes: int) -> str:
        return f"{name}<{', '.join(map(str, (*self.formats, *sizes)))}>"

    @property
    def layout(self) -> Layout:
        return kept_by(self.layers, self.pages.size, self.windows.size, self.states.size)

    @property
    def capacity(self) -> Capacity:
        return Capacity(self.pages.count, self.windows.count, self.states.count)

    def allocate(self, capacity: Capacity) -> Stores:
        for pool, count in zip(self._all, capacity, strict=True):
            pool.allocate(count)
        return Stores(self.pages.read, self.windows.read, self.states.read, self._put_back)

    def _put_back(self, part: int, number: int, content: memoryview) -> None:
        self._all[part].write(number, content)

    def _pool_of(self, layer: PagedLayer) -> Pool:
        return self.windows if layer.expires else self.pages

    def _sheet_bytes(self, layer: PagedLayer) -> list[int]:
        sizes = zip((layer.key_size, layer.value_size), self._block_bytes, strict=True)
        return [PAGE_TOKENS * round_up(size, CACHE_BLOCK) // CACHE_BLOCK * n for size, n in sizes]
