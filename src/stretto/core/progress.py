"""How far long work has come: on a terminal, or for a program that watches it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NoReturn

from tqdm import tqdm

Watcher = Callable[[str, int, int], None]  # a part of the work, its bytes done, and its bytes

watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def progress_bar(action: str, total_bytes: int) -> "tqdm[NoReturn]":
    """Unless it is watched, it is shown on a terminal only, and only if the work takes a while."""
    if tell := watcher.get():
        return WatchedBar(tell, action, total_bytes)
    return tqdm(
        desc=action,
        total=total_bytes,
        unit="B",
        unit_scale=True,
        disable=None,
        leave=False,
        delay=0.5,
    )


class WatchedBar(tqdm):  # type: ignore[type-arg]  # only its stubs are generic
    def __init__(self, tell: Watcher, part: str, size: int, /, **looks: Any) -> None:
        super().__init__(total=size, disable=True)
        self._tell, self._part, self._size = tell, part, size
        tell(part, 0, size)

    def update(self, n: float | None = 1) -> None:
        self.n += n or 0
        self._tell(self._part, min(int(self.n), self._size), self._size)
