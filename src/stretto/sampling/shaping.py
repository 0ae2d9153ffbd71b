"""The samplers that look only at the distribution. Only `top_k` may be given logits of -inf."""

import math

import numpy as np

from stretto.sampling.survivors import Survivors

# Below this a draw is greedy anyway, and dividing by it could overflow.
COLDEST = 1e-30

_GROUPS = 2048


def top_k(alive: Survivors, count: int) -> Survivors:
    if count < _GROUPS < alive.size:
        # The kth best of the groups' maxima is a floor for the kth best of all, and far cheaper.
        groups = alive.logits[: alive.size // _GROUPS * _GROUPS].reshape(-1, _GROUPS)
        alive = alive.where(alive.logits >= np.partition(groups.max(axis=0), -count)[-count])
    if count >= alive.size:
        return alive.possible()
    floor = np.partition(alive.logits, -count)[-count]
    kept = alive.logits > floor
    kept[np.flatnonzero(alive.logits == floor)[: count - np.count_nonzero(kept)]] = True
    return alive.where(kept).possible()


def top_p(alive: Survivors, mass: float, least: int) -> Survivors:
    weights = alive.weights()
    total = weights.sum()
    # All the tokens below this weight together cannot reach into the nucleus, so need no sorting.
    likely = np.sort(weights[weights >= min((1 - mass) * total / alive.size, 1)])[::-1]
    return top_k(alive, max(int(likely.cumsum().searchsorted(mass * total)) + 1, least))


def min_p(alive: Survivors, share: float, least: int) -> Survivors:
    kept = alive.where(alive.weights() >= min(share, 1))
    return kept if kept.size >= least else top_k(alive, least)


def top_n_sigma(alive: Survivors, deviations: float) -> Survivors:
    return alive.where(alive.logits >= alive.logits.max() - deviations * float(alive.logits.std()))


def typical(alive: Survivors, mass: float, least: int) -> Survivors:
    logs = alive.log_probabilities()
    order = np.argsort(np.abs(logs + alive.entropy()), kind="stable")
    count = int(np.exp(logs[order]).cumsum().searchsorted(mass, side="right")) + 1
    return alive.at(order[: max(count, least)])


def tail_free(alive: Survivors, mass: float, least: int) -> Survivors:
    if alive.size < 3:
        return alive
    order = alive.ranking()
    bends = np.abs(np.diff(alive.probabilities()[order], 2))
    shares = bends / bends.sum() if bends.sum() > 1e-6 else np.full(len(bends), 1 / len(bends))
    count = max(int(shares.cumsum().searchsorted(mass, side="right")), least, 1)
    return alive.at(order[:count]) if count < len(shares) else alive


def exclude_top_choices(alive: Survivors, threshold: float, least: int) -> Survivors:
    """XTC, once its coin has come up."""
    removed = np.count_nonzero(alive.probabilities() >= threshold) - 1
    if removed < 1 or alive.size - removed < least:
        return alive
    return alive.at(alive.ranking()[removed:])


def temperature(alive: Survivors, value: float, spread: float = 0, power: float = 1) -> Survivors:
    """With a spread, the temperature rises with the entropy."""
    if spread > 0 and alive.size > 1:
        low, disorder = max(value - spread, 0), min(alive.entropy() / math.log(alive.size), 1)
        value = low + (value + spread - low) * disorder**power
    if value < COLDEST:
        return alive.at(alive.logits.argmax(axis=0, keepdims=True))
    return Survivors(alive.tokens, alive.logits / value)
