"""What makes a start quick."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stretto.cli.flags.parser import Given
from stretto.core.folders import local_path
from stretto.core.heap import share_one_heap


def prepare_memory(given: Given) -> None:
    """Commits it for a model whose file goes into RAM whole. What is wrong with it shows later."""
    share_one_heap()
    if "model" not in given or "spark_memory" in given or given.get("device", "cpu") != "cpu":
        return
    from stretto.backends.cpu import head_start

    with suppress(OSError, MemoryError, RuntimeError):
        if (path := local_path(given["model"])).is_file():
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
