"""Keeps the garbage collector out of the way."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def long_lived_objects() -> Iterator[None]:
    """What is made inside is never scanned: not now, nor later in the middle of a step."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
