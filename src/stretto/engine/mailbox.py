"""The one way from other threads to the engine's."""

import os
import queue
import threading
from collections.abc import Callable

from stretto.core.errors import StrettoError, UnavailableError

CLOSED = "the model has been closed"

Action = Callable[[], None]


class Mailbox(queue.SimpleQueue[Action | None]):
    """Actions for the engine's thread to carry out between steps, in order. None is the last.

    `put` is for those that may be dropped once the engine has closed, and is safe in a finalizer.
    """

    def __init__(self) -> None:
        self.is_open, self._process = True, os.getpid()
        self._closing = threading.Lock()  # so that no request slips in behind the last action

    def send(self, action: Action, refuse: Callable[[StrettoError], None]) -> None:
        """Either the action will be carried out, or `refuse` is told now why not."""
        if os.getpid() != self._process:
            raise UnavailableError(
                "a model's threads do not survive a fork; load it in this process"
            )
        with self._closing:
            if self.is_open:
                self.put(action)
            else:
                refuse(UnavailableError(CLOSED))

    def wake(self) -> None:
        self.put(lambda: None)

    def close(self) -> None:
        with self._closing:
            self.is_open = False
            self.put(None)
