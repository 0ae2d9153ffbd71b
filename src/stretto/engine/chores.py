"""Long work that the engine's thread does in slices, between steps."""

import time
from collections import OrderedDict
from collections.abc import Callable, Generator

from stretto.core.errors import StrettoError

Chore = Generator[None, None, None]

_LEAST_SLICE = 0.025  # seconds


class Chores:
    def __init__(self) -> None:
        self._failures: OrderedDict[Chore, Callable[[Exception], object]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._failures)

    def add(self, chore: Chore, on_failure: Callable[[Exception], object]) -> None:
        self._failures[chore] = on_failure

    def drop(self, chore: Chore) -> None:
        self._failures.pop(chore, None)
        chore.close()

    def advance(self, step_seconds: float) -> None:
        """They take turns, for as long as the last step took."""
        deadline = time.perf_counter() + max(step_seconds, _LEAST_SLICE)
        while self._failures and time.perf_counter() < deadline:
            self._failures.move_to_end(chore := next(iter(self._failures)))
            try:
                next(chore)
            except StopIteration:
                del self._failures[chore]
            except Exception as error:
                self._failures.pop(chore)(error)

    def abort(self, error: StrettoError) -> None:
        while self._failures:
            chore, on_failure = self._failures.popitem()
            chore.close()
            on_failure(error)
