"""The samplers that look back at the history: the three penalties, and DRY. They work in place."""

import math
from collections.abc import Callable

import numpy as np

from stretto.core.sampling import SamplingSettings
from stretto.sampling.survivors import Survivors

Pieces = Callable[[int], bytes]

_LOG_LARGEST = math.log(np.finfo(np.float32).max)


def last(history: list[int], count: int) -> list[int]:
    return history if count < 0 else history[max(len(history) - count, 0) :]


def penalize(alive: Survivors, s: SamplingSettings, window: list[int], piece: Pieces) -> None:
    if not s.penalize_nl:
        window = [token for token in window if piece(token) != b"\n"]
    tokens, counts = np.unique(np.array(window, np.int64), return_counts=True)
    places, found = alive.find(tokens)
    seen = alive.logits[places]
    seen = np.where(seen > 0, seen / s.repeat_penalty, seen * s.repeat_penalty)
    alive.logits[places] = seen - (counts[found] * s.frequency_penalty + s.presence_penalty)


def dry(alive: Survivors, s: SamplingSettings, window: list[int], piece: Pieces) -> None:
    """Penalizes each token that would make the window's end repeat an earlier part for longer."""
    allowed, breakers = s.dry_allowed_length, [b.encode() for b in s.dry_sequence_breakers if b]
    repeats = _repeats(window) if window else {}
    if not allowed:
        repeats = dict.fromkeys(window[1:], 0) | repeats
    if not repeats or (longest := max(repeats.values())) < allowed:
        return
    # A breaker that ends within the longest repeat may begin a token earlier for each of its bytes.
    tail = last(window, longest + max(map(len, breakers), default=0))
    reach = _since_breaker([piece(token) for token in tail], breakers)
    excess = {
        token: min(length, reach) - allowed
        for token, length in repeats.items()
        if min(length, reach) >= allowed and not any(b in piece(token) for b in breakers)
    }
    places, found = alive.find(np.array(list(excess), np.int64))
    logs = np.array(list(excess.values()))[found] * math.log(s.dry_base)
    alive.logits[places] -= s.dry_multiplier * np.exp(np.minimum(logs, _LOG_LARGEST))


def _repeats(window: list[int]) -> dict[int, int]:
    """For each token, the longest end of the window that it has followed before.

    This is the Z algorithm on the reversed window, so it is linear even in a text that loops.
    """
    back, repeats = window[::-1], dict[int, int]()
    lengths, left, right = dict[int, int](), 0, 0
    for shift in np.flatnonzero(np.array(back) == back[0])[1:].tolist():
        length = min(lengths[shift - left], right - shift) if shift < right else 1
        while shift + length < len(back) and back[length] == back[shift + length]:
            length += 1
        if shift + length > right:
            left, right = shift, shift + length
        lengths[shift] = length
        repeats[back[shift - 1]] = max(length, repeats.get(back[shift - 1], 0))
    return repeats


def _since_breaker(pieces: list[bytes], breakers: list[bytes]) -> int:
    """How many tokens follow the one in which the last breaker ends."""
    text = b"".join(pieces)
    end = max((text.rfind(b) + len(b) for b in breakers if b in text), default=0)
    starts = np.cumsum([0, *map(len, pieces[:-1])])
    return int(np.count_nonzero(starts >= end))
