"""The chain over a whole row of logits, for settings that the best few candidates cannot serve."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from stretto.core.settings import SamplingSettings
from stretto.sampling.noise import gumbel

Ids = NDArray[np.int64]
Logits = NDArray[np.float64]


def draw(s: SamplingSettings, row: NDArray[np.float32], history: list[int], index: int) -> int:
    logits = _adjusted(s, row, history)
    tokens = _top_k(logits, s.top_k)
    logits = logits[tokens] - logits.max()
    kept = _top_p_and_min_p(logits, s.top_p, s.min_p)
    tokens, logits = tokens[kept], logits[kept]
    if len(tokens) == 1:
        return int(tokens[0])
    return int(tokens[(logits / s.temperature + gumbel(s.seed, index, tokens)).argmax()])


def _adjusted(s: SamplingSettings, row: NDArray[np.float32], history: list[int]) -> Logits:
    logits = row.astype(np.float64)
    if s.logit_bias:
        logits[list(s.logit_bias)] += list(s.logit_bias.values())
    if s.penalizes:
        counts = Counter(history[-s.repeat_last_n :] if s.repeat_last_n > 0 else history)
        seen = logits[list(counts)]
        seen = np.where(seen > 0, seen / s.repeat_penalty, seen * s.repeat_penalty)
        seen -= np.array(list(counts.values())) * s.frequency_penalty + s.presence_penalty
        logits[list(counts)] = seen
    return logits


def _top_k(logits: Logits, count: int) -> Ids:
    limited = 0 < count < len(logits)
    bar = np.partition(logits, -count)[-count] if limited else -math.inf
    tokens = np.flatnonzero(logits > bar if bar == -math.inf else logits >= bar)
    return tokens[np.argsort(-logits[tokens], kind="stable")[:count]] if limited else tokens


def _top_p_and_min_p(logits: Logits, top_p: float, min_p: float) -> Ids:
    """The indices that survive, of logits whose largest is 0.

    Both keep the likeliest tokens, so the cheap cut can go first, and few are left to sort.
    """
    weights = np.exp(logits)
    if top_p >= 1:
        return np.flatnonzero(weights >= min_p)
    total = weights.sum()
    # All the tokens below this weight together cannot reach into the nucleus.
    negligible = min((1 - top_p) * total / len(logits), 1)
    kept = np.flatnonzero(weights >= max(min_p, negligible))
    kept = kept[np.argsort(-logits[kept], kind="stable")]
    return kept[: weights[kept].cumsum().searchsorted(top_p * total) + 1]
