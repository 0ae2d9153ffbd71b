"""Orders a drafter's likeliest tokens as the target would draw them."""

import math
from bisect import bisect_left
from itertools import accumulate

import numpy as np

from stretto.core.batch import Candidates
from stretto.core.sampling import SamplingSettings
from stretto.draft.tree import Evidence
from stretto.sampling import noise
from stretto.sampling.shaping import COLDEST

_MOST_SIBLINGS = 4
_BANDS = 10  # of confidence
_BEYOND_THE_CUT = 2.5  # a handicap and not a ban, as the target's cut lies elsewhere

Ranked = list[tuple[int, Evidence]]


def ranked(row: Candidates, settings: SamplingSettings, index: int, least: float) -> Ranked:
    """`index` is the token's in the reply, which decides the noise that both networks get.

    It gives none if the first has a probability under `least`.
    """
    scores = [logit - row.logits[0] for logit in row.logits]
    if not (scores and math.isfinite(sum(scores) + row.log_total)):
        return []
    masses = list(accumulate(math.exp(logit - row.log_total) for logit in row.logits))
    if is_drawn := settings.temperature >= COLDEST:
        noises = noise.gumbel(settings.seed, index, np.array(row.tokens)).tolist()
        kept = _kept(scores, masses, settings)
        scores = [
            score / settings.temperature + own - _BEYOND_THE_CUT * (rank >= kept)
            for rank, (score, own) in enumerate(zip(scores, noises, strict=True))
        ]
    pairs = sorted(zip(scores, row.tokens, strict=True), reverse=True)
    weights = [math.exp(score - pairs[0][0]) for score, _ in pairs]
    unit, guesses = masses[-1] / sum(weights), Ranked()
    if unit < least:
        return []
    for rank, ((_, token), weight) in enumerate(zip(pairs[:_MOST_SIBLINGS], weights, strict=False)):
        band = min(int((weight * unit) ** 0.5 * _BANDS), _BANDS - 1)
        prior = ((band + 0.5) / _BANDS) ** 2
        guesses.append((token, Evidence((is_drawn, min(rank, 2), band), prior)))
    return guesses


def _kept(scores: list[float], masses: list[float], settings: SamplingSettings) -> int:
    """How many of them the usual samplers would leave."""
    by_min_p = sum(math.exp(score) >= settings.min_p for score in scores)
    by_top_k = settings.top_k if settings.top_k > 0 else len(scores)
    return min(by_min_p, by_top_k, bisect_left(masses, settings.top_p) + 1)
