"""The launches that write pages and read them."""

from collections.abc import Sequence

import numpy as np

from stretto.backends.cuda.device import (
    Address,
    Launch,
    Struct,
    both,
    by_thread,
    by_warp,
    divide_up,
    packed,
    round_up,
)
from stretto.backends.cuda.memory import Arena, Buffer
from stretto.backends.cuda.pools import CACHE_BLOCK, Pools, Sheets
from stretto.backends.cuda.tables import ROW, Step, Words
from stretto.backends.cuda.values import Value, each
from stretto.backends.ops import Floats, Indices, PagedLayer
from stretto.core.batch import Move

_TILE_QUERIES, _CHUNK_SIZE = 16, 128  # as in kernels/attention.cuh
_WARPS_PER_PROCESSOR = 8
_MOST_SPLITS = 128


class Attention:
    def __init__(self, arena: Arena, pools: Pools) -> None:
        self._device, self._pools = arena.device, pools
        self._queries, self._partials, self._tables = (Buffer(arena) for _ in range(3))

    def store(self, layer: Sheets, keys: Struct, values: Struct, first_value: int = 0) -> Launch:
        """`keys` is a `Turned`."""
        sizes, count = (layer.key_size, layer.value_size), keys[0][-1]
        blocks = layer.heads * sum(divide_up(size, CACHE_BLOCK) for size in sizes)
        arguments = layer, keys, values, first_value
        return by_warp(self._pools.kernel("Store"), count * blocks, *arguments)

    def attend(
        self,
        step: Step,
        q: Value,
        out: Value,
        layer: PagedLayer,
        scale: float,
        sinks: Address | None,
        end: int,
        storing: Launch | None,
    ) -> None:
        """With `end`, the queries see just the positions before it."""
        rows, heads = step.count(q.rows), q.width // layer.key_size
        size = rows * heads * round_up(layer.key_size, CACHE_BLOCK)
        queries = self._queries.reserve(2 * size)
        preparing = by_thread("Queries", size, q.as_turned(step), queries, layer.key_size, scale)
        self._device.launch(both(preparing, storing) if storing else preparing)
        if not rows:
            return

        tiles = divide_up(min(step.longest, rows) * heads // layer.heads, _TILE_QUERIES)
        teams = layer.heads * divide_up(layer.value_size, _CHUNK_SIZE)
        busy = teams * max(tiles, len(step.spans))
        wanted = divide_up(self._device.processors * _WARPS_PER_PROCESSOR, busy)
        splits = min(wanted, step.most_pages, _MOST_SPLITS)
        floats = self._partials.reserve(4 * rows * heads * splits * (2 + layer.value_size))
        partials = floats, heads, splits, layer.value_size
        sight = layer.window, layer.causal, layer.first, layer.has_sights, end
        kernel = self._pools.kernel("Attend", layer.key_size, layer.value_size)
        tables = self._pools.layer(layer), step.rows(q.rows), step.starts(q.rows)
        warps = len(step.spans) * teams * tiles * splits
        arguments = *tables, queries, partials, sight, tiles, len(step.spans)
        self._device.launch(by_warp(kernel, warps, *arguments))
        self._device.launch(out.filled(step, "Merge", partials, sinks))

    def settle(self, places: Sequence[int]) -> None:
        """Three places for each accepted row of a tree: see `Settle` in kernels/pages.cuh."""
        tables, layers = Words(), self._pools.layers
        tables.add(b"".join([packed(self._pools.layer(layer)) for layer in layers]))
        offset, base = tables.add_ints(places), self._upload(tables)
        arguments = base, base + 4 * offset, len(layers)
        blocks = len(places) // 3 * len(layers)
        self._device.launch(Launch(self._pools.kernel("Settle"), blocks, arguments))

    def move(self, move: Move, layer: PagedLayer) -> None:
        """As a step whose rows each store the keys and values "before" them, turned."""
        rope = layer.rope
        assert rope
        stretched = rope.stretched if move.stretched else None
        frequencies = rope.frequencies if stretched is None else stretched
        angles = np.outer(np.array(move.turns, np.float32), frequencies)
        table = np.ones((count := len(move.turns), 2 * len(frequencies) + 1), np.float32)
        table[:, 0:-1:2], table[:, 1::2] = np.cos(angles), np.sin(angles)

        tables, pairs = Words(), zip(move.sources, move.targets, strict=True)
        tables.add(b"".join([ROW.pack(0, 1, 0, 0, to, 0, at, *[0] * 6) for at, to in pairs]))
        origins, turns = tables.add_ints(range(count)), tables.add(table.tobytes())
        base, width = self._upload(tables), layer.key_size + layer.value_size
        rows, held = (
            (base, None, None, base + 4 * origins, 1, count),
            self._partials.reserve(4 * count * width),
        )
        shape = layer.key_size, layer.key_size - rope.head_size, len(frequencies), rope.adjacent
        turned, reading = (
            (rows, (held, width), base + 4 * turns, *shape),
            self._pools.kernel("Previous"),
        )
        # Head by head, so that even a long context fits in the working memory
        for sheets in map(self._pools.layer(layer).of_head, range(layer.heads)):
            self._device.launch(each(reading, (sheets, rows), (held, None, width), count))
            self._device.launch(self.store(sheets, turned, (held, width), layer.key_size))

    def masses(
        self, layer: PagedLayer, queries: Floats, pages: Sequence[int], seen: Indices
    ) -> Floats:
        rows, heads, tables = len(queries), queries.shape[1] // layer.key_size, Words()
        arrays = np.asarray(queries, np.float32), np.array(pages, np.int32), seen.astype(np.int32)
        offsets = [tables.add(array.tobytes()) for array in arrays]
        base, masses = self._upload(tables), np.empty((rows, heads, len(pages)), np.float32)
        out = self._partials.reserve(masses.nbytes)
        arguments = *(base + 4 * offset for offset in offsets), out, *masses.shape
        kernel = f"Masses<{self._pools.formats[0]}>"
        self._device.launch(by_warp(kernel, masses.size, self._pools.layer(layer), *arguments))
        self._device.download(out, masses)
        return masses

    def _upload(self, tables: Words) -> Address:
        return self._tables.fill(np.frombuffer(tables.content, np.uint8))
