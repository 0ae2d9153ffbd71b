"""What makes a start quick."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stretto.core.folders import local_path


def prepare_memory(model: str) -> None:
    """If that is a file. What is wrong with it shows when it is loaded."""
    from stretto.backends.cpu import head_start

    with suppress(OSError, MemoryError, RuntimeError):
        if (path := local_path(model)).is_file():
            head_start.begin(path.stat().st_size)


@contextmanager
def long_lived_objects() -> Iterator[None]:
    """What is made inside is never scanned: not now, nor later in the middle of a step."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
