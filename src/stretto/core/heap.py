"""Gives freed memory back to the system.

glibc keeps the holes in its heaps, so under mixed load a process would creep upwards for
hours although it holds no more than before.
"""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS = 10
_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Before threads start. Trimming would leave each one's own heap at its high-water mark."""
    if hasattr(libc := ctypes.CDLL(None), "malloc_trim"):  # so it is glibc
        libc.mallopt(_M_ARENA_MAX, 1)


@contextmanager
def trimmed_heap(seconds: float = _SECONDS) -> Iterator[None]:
    trim, is_over = getattr(ctypes.CDLL(None), "malloc_trim", None), threading.Event()

    def keep_trimming() -> None:
        while trim and not is_over.wait(seconds):
            trim(ctypes.c_size_t(0))

    threading.Thread(target=keep_trimming, name="stretto-trim", daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
