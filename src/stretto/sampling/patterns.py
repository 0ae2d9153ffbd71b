"""A caller's regexes, which run on the engine's thread and so must be kept from stalling it."""

import math
import re
import time
from collections.abc import Sequence
from functools import lru_cache

import regex

from stretto.core.errors import RequestError, first_line

MOST_UNROLLED = 1_000_000  # characters, once counted repeats are written out
BURST_SECONDS = 0.25
SECONDS_PER_TOKEN = 0.01

_REPEAT = re.compile(r"\{\s*([0-9]+)|\)\s*\+")

Pattern = regex.Pattern[str]
Match = regex.Match[str]


@lru_cache(64)
def compiled(field: str, patterns: Sequence[str], caseless: bool = False) -> list[Pattern]:
    if sum(map(_unrolled, patterns)) > MOST_UNROLLED:
        raise RequestError(field, f"with repeats written out, it passes {MOST_UNROLLED} characters")
    try:
        flags = regex.IGNORECASE if caseless else 0
        return [regex.compile(pattern, flags, cache_pattern=False) for pattern in patterns]
    except Exception as error:  # its parser fails on odd input in many ways besides regex.error
        raise RequestError(field, f"not a valid regex: {first_line(error)}") from None


def _unrolled(pattern: str) -> int:
    """An upper bound: the compiler copies what is repeated, and any repeats might be nested."""
    return len(pattern) * math.prod(int(n[:12] or 1) + 1 for n in _REPEAT.findall(pattern))


class Searcher:
    """Searches within an allowance of time, which each token adds to."""

    def __init__(self) -> None:
        self._allowance = BURST_SECONDS

    def note_token(self) -> None:
        self._allowance = min(self._allowance + SECONDS_PER_TOKEN, BURST_SECONDS)

    def first(
        self, field: str, pattern: Pattern, text: str, start: int = 0, *, partial: bool = False
    ) -> Match | None:
        """The first match that is not empty."""
        began = time.thread_time()
        try:
            if self._allowance <= 0:
                raise TimeoutError
            # Its own clock counts all threads of the process, so it is only the backstop.
            found = pattern.finditer(text, start, partial=partial, timeout=BURST_SECONDS)
            return next((match for match in found if match.end() > match.start()), None)
        except (TimeoutError, MemoryError, RuntimeError):
            limit = f"{SECONDS_PER_TOKEN * 1000:g} ms a token"
            raise RequestError(field, f"a regex needs more than {limit}; simplify it") from None
        finally:
            self._allowance -= time.thread_time() - began
