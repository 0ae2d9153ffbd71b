"""Commits the weights' memory on another core, while Python is still importing.

Fresh pages are most of what loading costs. So this module imports next to nothing.
"""

from typing import Any

from stretto.backends.cpu.kernels import chosen_instruction_set, load_kernels
from stretto.core.machine import available_memory

_arenas: list[Any] = []


def begin(size: int) -> None:
    """For the next model that is loaded, whose weights should be about that large."""
    if not _arenas and 0 < size < available_memory() // 2:
        _arenas.append(arena := load_kernels(chosen_instruction_set()).Arena())
        arena.commit_ahead(size)


def stop() -> int:
    """Gives the bytes that are committed."""
    return sum(arena.stop_committing() for arena in _arenas)


def take_arena() -> Any:
    return _arenas.pop() if _arenas else None
