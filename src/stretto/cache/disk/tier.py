"""The disk tier, as the engine uses it."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from stretto.cache.disk.files import parents_of
from stretto.cache.disk.index import DiskError, Index
from stretto.cache.disk.search import Keys, erase, search
from stretto.cache.disk.writer import Labels, Writer
from stretto.cache.lease import Lease
from stretto.cache.pieces import Part, Piece, load, pieces_of
from stretto.cache.pool import Pool, Prefix
from stretto.cache.tree import Node, Scope
from stretto.core.batch import PAGE_TOKENS, Layout, Stores

_UNNOTICED_SECONDS = 0.02  # a read that is quicker is not worth weighing
_REMEMBERED_BYTES = 2**26  # what the running mean of reading counts for


@dataclass
class Pace:
    """What reading and computing cost here: guesses at first, then running means."""

    token_seconds: float
    byte_seconds: float = 1e-9

    def note_computing(self, tokens: int, seconds: float) -> None:
        if tokens >= PAGE_TOKENS:
            self.token_seconds += (seconds / tokens - self.token_seconds) / 4

    def note_reading(self, size: int, seconds: float) -> None:
        self.byte_seconds += (seconds - size * self.byte_seconds) / (size + _REMEMBERED_BYTES)

    def favours_reading(self, size: int, tokens: int) -> bool:
        if size * self.byte_seconds <= max(tokens * self.token_seconds, _UNNOTICED_SECONDS):
            return True
        self.byte_seconds *= 0.95  # so that a disk that was slow once is tried again
        return False


class DiskTier:
    def __init__(
        self,
        folder: Path,
        budget: int | None,
        *,
        root_of: Callable[[Scope], bytes],
        layout: Layout,
        stores: Stores,
        labels: Labels,
        pace: Pace,
        most_behind: int,
    ) -> None:
        self.layout, self.stores, self.pace = layout, stores, pace
        self._root_of, self._index = root_of, Index(folder)
        # With a connection of its own, so that a look-up never waits for a write
        self.writer = Writer(Index(folder), stores, budget, labels, most_behind)

    def find(self, tokens: list[int], scope: Scope) -> "Found | None":
        """Any thread may call it."""
        try:
            root = self._root_of(scope)
            with self._index.reading():
                length, keys = search(self._index, root, tokens, self.layout)
        except DiskError:
            return None  # the writer meets the same, and reports it
        return Found(self, length, keys, root, tokens[:length]) if length else None

    def keep(self, scope: Scope, path: list[Node]) -> None:
        self.writer.keep(partial(self._root_of, scope), pieces_of(path))

    def erase(self, tokens: list[int], scope: Scope) -> Future[None]:
        return self.writer.change(
            lambda index: erase(index, self._root_of(scope), tokens), scrub=True
        )

    def read(self, key: bytes, memory: memoryview) -> bool:
        start = time.perf_counter()
        if not (is_whole := self._index.files.read(key, memory)):
            self.writer.change(lambda index: index.remove([key]))
        else:
            self.pace.note_reading(len(memory), time.perf_counter() - start)
        return is_whole

    def read_successor(self, parent: bytes, piece: Piece, memory: memoryview) -> bool:
        """A partly filled page may have been replaced by a longer one since it was found."""
        try:
            with self._index.reading():
                keys = self._index.successors(parent, piece.part, piece.tokens)
        except DiskError:
            return False
        return any(self._index.files.read(key, memory) for key in keys)

    def close(self) -> None:
        self._index.close()
        self.writer.close()


@dataclass
class Found:
    """A `Source` for the scheduler."""

    tier: DiskTier
    length: int
    keys: Keys
    root: bytes
    tokens: list[int]

    def beats(self, prefix: Prefix) -> bool:
        if self.length <= prefix.cached:
            return False
        if min(self.tokens[prefix.cached : self.length]) < 0:  # encoding an image is dearest
            return True
        held = prefix.matched // PAGE_TOKENS
        missing = (part for part, page, _ in self.keys if part != Part.PAGE or page >= held)
        layout = self.tier.layout
        sizes = layout.page_bytes, layout.window_page_bytes, layout.state_bytes
        size = sum(sizes[part] for part in missing)
        return self.tier.pace.favours_reading(size, self.length - prefix.cached)

    def load(self, pool: Pool, lease: Lease) -> Iterator[None]:
        return load(pool, lease, self.tier.stores, self.keys, self._read)

    def _read(self, piece: Piece, memory: memoryview) -> bool:
        is_whole = self.tier.read(self.keys[piece], memory)
        if is_whole or piece.part == Part.CHECKPOINT:
            return is_whole
        parent = parents_of(self.root, self.tokens, piece.page * PAGE_TOKENS)[-1]
        return self.tier.read_successor(parent, piece, memory)
