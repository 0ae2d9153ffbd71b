"""Memory for the pool's pages that lies in a file, so that only those in use need RAM."""

import mmap
import os
import tempfile
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np


class PageFile:
    """The file has no name, and so it goes with the process.

    A page that is let go of keeps its bits. The system holds it in its file cache while there is
    room, and brings it back when it is next read.
    """

    def __init__(self, folder: Path, pages: int, page_bytes: int) -> None:
        size, self._page_bytes, self._pages = pages * page_bytes, page_bytes, pages
        with tempfile.TemporaryFile(dir=folder) as file:
            # A disk that fills up later would end the process, at a write to the mapping.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            file.truncate(size)
            self._mapping = mmap.mmap(file.fileno(), size)
        self.memory = np.frombuffer(self._mapping, np.uint8).reshape(pages, page_bytes)
        self._lent = 0

    def keep_only(self, pages: Iterable[int]) -> None:
        for before, after in pairwise([-1, *sorted(pages), self._pages]):
            self._let_go(before + 1, after)

    def lend(self, page: int) -> memoryview:
        """For saving and loading, from any thread. That goes through many pages, each once."""
        previous, self._lent = self._lent, page
        self._let_go(previous, previous + 1)
        return memoryview(self.memory[page])

    def _let_go(self, first: int, end: int) -> None:
        start = first * self._page_bytes // mmap.PAGESIZE * mmap.PAGESIZE
        if first < end:
            self._mapping.madvise(mmap.MADV_DONTNEED, start, end * self._page_bytes - start)
