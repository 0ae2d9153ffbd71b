"""The timed stretches of a window's text, and where to cut it. Times are samples."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stretto.media.audio.silence import MOMENT
from stretto.media.audio.spectrogram import HOP, RATE

_TICK = 2 * HOP  # from one time token to the next
_EDGE = RATE  # a stretch that ends this near the window's end may have lost a part of a word
_LEAST_STEP = RATE
_UNHEARD = 2 * RATE  # this much sound after the last text gets another window
_SLACK = RATE  # by which times may be wrong
_CLAUSE_END = re.compile(r"[.,;:!?\u2026\u3001\u3002\uff0c\uff01\uff1f\u0964\u060c\u061f]\W*$")


class Stretch(NamedTuple):
    start: int
    end: int  # the window's, if no time closes it
    tokens: tuple[int, ...]
    text: str

    @property
    def ends_clause(self) -> bool:
        """Between other words, a time is too rough to cut by."""
        return bool(_CLAUSE_END.search(self.text))


def stretches_of(
    tokens: Sequence[int], first_time: int, length: int, decode: Callable[[list[int]], str]
) -> list[Stretch]:
    found, start, own = [], 0, list[int]()
    for token in (*tokens, first_time + length):
        if token < first_time:
            own.append(token)
            continue
        time = min((token - first_time) * _TICK, length)
        if (text := decode(own)).strip():
            found.append(Stretch(start, time, tuple(own), text))
        start, own = time, []
    return found


def settle(
    stretches: list[Stretch],
    expects_more: bool,
    sounds: NDArray[np.intp],
    length: int,
    is_last: bool,
) -> tuple[list[Stretch], int]:
    """Those to keep, and where the next window begins. `sounds` are the moments with any."""
    kept = stretches if is_last else _before_edge(stretches, length)
    if not kept:
        return [], length if is_last else max(length - _EDGE, length // 2)
    used = max(kept[-1].end, _LEAST_STEP)
    unheard = np.count_nonzero(sounds >= used) * MOMENT
    if is_last and unheard < (_UNHEARD // 4 if expects_more else _UNHEARD):
        used = length
    return [each for each in kept if _has_sound(each, sounds)], used


def without_overlap(before: Stretch, after: Stretch) -> Stretch:
    """Where a cut had to fall between words, both windows may have heard the same ones."""
    said, pieces = _words(before.text), re.findall(r"\s*\S+", after.text)
    counts = range(0 if before.ends_clause else min(3, len(pieces) - 1), 0, -1)
    count = next((n for n in counts if _words("".join(pieces[:n])) == said[-n:]), 0)
    return after._replace(text="".join(pieces[count:])) if count else after


def _before_edge(stretches: list[Stretch], length: int) -> list[Stretch]:
    whole = [each for each in stretches if each.end <= length - _EDGE] or stretches[:1]
    ends = (n for n, each in enumerate(whole, 1) if each.ends_clause and each.end > length // 2)
    return whole[: max(ends, default=len(whole))]


def _has_sound(stretch: Stretch, sounds: NDArray[np.intp]) -> bool:
    return bool(((sounds > stretch.start - _SLACK) & (sounds < stretch.end + _SLACK)).any())


def _words(text: str) -> list[str]:
    return [re.sub(r"\W", "", word) for word in text.casefold().split()]
