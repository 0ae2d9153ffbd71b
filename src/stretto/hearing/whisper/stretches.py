"""The timed stretches of a window's text, and which of them can be trusted. Times are samples."""

from collections.abc import Sequence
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


class Stretch(NamedTuple):
    start: int
    end: int  # the window's, if no time closes it
    tokens: tuple[int, ...]


def stretches_of(tokens: Sequence[int], first_time: int, length: int) -> list[Stretch]:
    found, start, text = [], 0, list[int]()
    for token in tokens:
        if token < first_time:
            text.append(token)
            continue
        time = min((token - first_time) * _TICK, length)
        if text:
            found.append(Stretch(start, time, tuple(text)))
        start, text = time, []
    return [*found, Stretch(start, length, tuple(text))] if text else found


def settle(
    stretches: list[Stretch],
    expects_more: bool,
    sounds: NDArray[np.intp],
    length: int,
    is_last: bool,
) -> tuple[list[Stretch], int]:
    """Those to keep, and where the next window begins. `sounds` are the moments with any."""
    kept = stretches.copy()
    while not is_last and len(kept) > 1 and kept[-1].end > length - _EDGE:
        kept.pop()
    if not kept:
        return [], length if is_last else max(length - _EDGE, length // 2)
    used = max(kept[-1].end, _LEAST_STEP)
    unheard = np.count_nonzero(sounds >= used) * MOMENT
    if is_last and unheard < (_UNHEARD // 4 if expects_more else _UNHEARD):
        used = length
    return [each for each in kept if _has_sound(each, sounds)], used


def _has_sound(stretch: Stretch, sounds: NDArray[np.intp]) -> bool:
    return bool(((sounds > stretch.start - _SLACK) & (sounds < stretch.end + _SLACK)).any())
