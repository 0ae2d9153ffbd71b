"""A caller's regexes, which run on the engine's thread and so must be kept from stalling it."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest

import regex

from stretto.core.errors import RequestError, first_line
from stretto.sampling.allowance import Allowance

MOST_UNROLLED = 1_000_000  # characters, once counted repeats are written out
RESERVE_SECONDS = 0.25
SECONDS_PER_TOKEN = 0.01

_REPEAT = re.compile(r"\{\s*([0-9]+)|\)\s*\+")
# Repeats, flags and named classes; a set, with its first member; a run of literals
_SYNTAX = re.compile(
    r"\{[0-9,]*\}|\(\?(?:P?<\w+>|[\w-]*[:)]|<?[=!>])|\\[pP]\{\w*\}|\\\w"
    r"|\[\^?(?:\\\w|\\?(?P<member>.))(?:\\.|[^\]\\])*+\]?"
    r"|(?P<word>(?:\\\W|[^\\\[(){}|*+?.^$])++)",
    re.DOTALL,
)
_USUAL = ("a", "A", "0", " ", "\n", ".", "a ")
_PROBED_WORDS, _PROBE_LENGTH = 8, 96

Pattern = regex.Pattern[str]
Match = regex.Match[str]


@lru_cache(64)
def compiled(field: str, patterns: Sequence[str], caseless: bool = False) -> list[Pattern]:
    if sum(map(_unrolled, patterns)) > MOST_UNROLLED:
        raise RequestError(field, f"with repeats written out, it passes {MOST_UNROLLED} characters")
    try:
        flags = regex.IGNORECASE if caseless else 0
        found = [regex.compile(pattern, flags, cache_pattern=False) for pattern in patterns]
    except Exception as error:  # its parser fails on odd input in many ways besides regex.error
        raise RequestError(field, f"not a valid regex: {first_line(error)}") from None
    searcher = Searcher()
    for texts in zip_longest(*map(_hard_texts, patterns), fillvalue=""):
        searcher.note_token()
        for pattern, text in zip(found, texts, strict=True):
            searcher.first(field, pattern, text)
    return found


def _hard_texts(pattern: str) -> Iterator[str]:
    """Backtracking explodes on a run of what a repeat accepts, before something that it does not.

    So each text leads into the pattern with its first literals, and then repeats a piece of it.
    """
    pieces = (found["word"] or found["member"] for found in _SYNTAX.finditer(pattern))
    words = [re.sub(r"\\(.)", r"\1", piece)[:_PROBE_LENGTH] for piece in pieces if piece]
    runs = [(lead, unit) for lead in ("", *words[:1]) for unit in _USUAL]
    for index, word in enumerate(words[:_PROBED_WORDS]):
        lead = "".join(words[:index])
        runs += (lead, word), (lead + word, word[-1]), ("", word)
    for lead, unit in dict.fromkeys(runs):
        # The last literal is there too, or a search for it would settle the matter at once.
        yield f"{lead}{unit * (_PROBE_LENGTH // len(unit))}\0\n{''.join(words[-1:])}\0"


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
