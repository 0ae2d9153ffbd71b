"""A caller's regexes, which run on the engine's thread and so must be kept from stalling it."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache

import regex

from stretto.core.errors import RequestError, first_line
from stretto.sampling.allowance import Allowance

MOST_UNROLLED = 1_000_000  # characters, once counted repeats are written out
RESERVE_SECONDS = 0.25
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


class Searcher(Allowance):
    def __init__(self) -> None:
        super().__init__(SECONDS_PER_TOKEN, RESERVE_SECONDS)

    def first(
        self, field: str, pattern: Pattern, text: str, start: int = 0, *, partial: bool = False
    ) -> Match | None:
        """The first match that is not empty."""
        try:
            with self.spending(field):
                found = pattern.finditer(text, start, partial=partial, timeout=RESERVE_SECONDS)
                return next((match for match in found if match.end() > match.start()), None)
        except (TimeoutError, MemoryError, RuntimeError):
            raise self.exceeded(field) from None
