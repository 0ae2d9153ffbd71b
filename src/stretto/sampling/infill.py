"""The sampler for filling in code: it would rather end than write what it is unsure of."""

from itertools import permutations

import numpy as np

from stretto.sampling.survivors import Survivors
from stretto.weights.tokenizer import Tokenizer

_LEAST = 0.2
_MOST_FOLDED = 64  # folding compares every pair, so only the likeliest take part


def infill(alive: Survivors, tokenizer: Tokenizer) -> Survivors:
    ends = np.isin(alive.tokens, list(tokenizer.end_tokens))
    shares = alive.probabilities()
    if 3 * alive.size * shares[ends].sum() > shares[~ends].sum():
        return alive.where(ends)

    best = alive.ranking()[:_MOST_FOLDED].tolist()
    pieces = {place: tokenizer.piece(int(alive.tokens[place])) for place in best}
    for short, long in permutations(best, 2):
        if pieces[short] and pieces[long].startswith(pieces[short]) and shares[[short, long]].all():
            winner, loser = (long, short) if shares[long] > shares[short] else (short, long)
            shares[winner], shares[loser] = shares[winner] + shares[loser], 0

    sure = ~ends & (shares >= _LEAST)
    if not sure.any():
        end = min(tokenizer.end_tokens, default=None) if tokenizer.eos is None else tokenizer.eos
        return alive if end is None else Survivors(np.array([end]), np.zeros(1))
    ends &= shares > 0
    shares /= shares[sure | ends].sum()
    kept = ends | (sure & (shares >= 1 / (sure.sum() + 1)))
    return Survivors(alive.tokens[kept], np.log(shares[kept]))
