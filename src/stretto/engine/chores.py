"""Long work that the engine's thread does in slices, between steps."""

import time
from collections import OrderedDict
from collections.abc import Callable, Generator

from stretto.core.errors import StrettoError

Chore = Generator[None, None, None]

_LEAST_SLICE = 0.025  # seconds


def slice_deadline(step_seconds: float = 0) -> float:
    """When work between steps must pause: it gets as long as the last step took."""
    return time.perf_counter() + max(step_seconds, _LEAST_SLICE)


class Chores:
    """Generators that take turns, each with a function that is told if it fails."""

    def __init__(self) -> None:
        self._chores: OrderedDict[Chore, Callable[[Exception], object]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._chores)

    def add(self, chore: Chore, on_failure: Callable[[Exception], object]) -> None:
        self._chores[chore] = on_failure

    def drop(self, chore: Chore) -> None:
        self._chores.pop(chore, None)
        chore.close()

    def advance(self, step_seconds: float) -> None:
        deadline = slice_deadline(step_seconds)
        while self._chores and time.perf_counter() < deadline:
            self._chores.move_to_end(chore := next(iter(self._chores)))
            try:
                next(chore)
            except StopIteration:
                del self._chores[chore]
            except Exception as error:
                self._chores.pop(chore)(error)

    def abort(self, error: StrettoError) -> None:
        while self._chores:
            chore, on_failure = self._chores.popitem()
            chore.close()
            on_failure(error)
