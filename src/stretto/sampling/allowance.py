"""Keeps one request's grammar or regexes from taking the engine's thread from all the others."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from stretto.core.errors import RequestError


class Allowance:
    """Seconds of the thread's own time. Each token adds some, up to a reserve."""

    def __init__(self, per_token: float, reserve: float) -> None:
        self._per_token, self._reserve, self._left = per_token, reserve, reserve

    @property
    def is_spent(self) -> bool:
        return self._left <= 0

    def note_token(self) -> None:
        self._left = min(self._left + self._per_token, self._reserve)

    @contextmanager
    def spending(self, field: str) -> Iterator[None]:
        if self.is_spent:
            raise self.exceeded(field)
        began = time.thread_time()
        yield
        self._left -= time.thread_time() - began

    def exceeded(self, field: str) -> RequestError:
        return RequestError(field, too_slow(self._per_token))


def too_slow(per_token: float) -> str:
    return f"matching it takes more than {per_token * 1000:g} ms a token; simplify it"
