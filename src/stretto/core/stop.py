"""Ends work that a thread is waiting for."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stretto.core.errors import StrettoError


class StoppedError(StrettoError):
    """Ends work that nobody waits for any more."""


class Stop:
    """Lets any thread end a transcription or a speech."""

    def __init__(self) -> None:
        self._lock, self.is_set = threading.Lock(), False
        self._actions: list[Callable[[], None]] = []

    def set(self) -> None:
        with self._lock:
            self.is_set = True
            for action in self._actions:
                action()

    def check(self) -> None:
        if self.is_set:
            raise StoppedError("the work was cancelled")

    @contextmanager
    def waking(self, action: Callable[[], None]) -> Iterator[None]:
        """The action wakes the thread that waits inside."""
        with self._lock:
            self.check()
            self._actions.append(action)
        try:
            yield
        finally:
            with self._lock:
                self._actions.remove(action)
