"""Randomness as a function of seed, output index, purpose and token id, with no state to rewind.

The largest of logit + noise is a draw from the softmax of the logits.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Bits = TypeVar("Bits", int, NDArray[Any])

_GOLDEN = 0x9E3779B97F4A7C15
_MASK = 2**64 - 1
_UNIT = 2.0**-52

# Purposes. The nth new attempt at a position has RETRY + n.
DRAW, XTC, RETRY = 1, 2, 3


def noise_key(seed: int, purpose: int = DRAW) -> int:
    return _split_mix(seed, purpose)


def uniform(seed: int, index: int, purpose: int) -> float:
    return ((_split_mix(noise_key(seed, purpose), index) >> 12) + 0.5) * _UNIT


def gumbel(
    seed: int, index: int, tokens: NDArray[np.int64], purpose: int = DRAW
) -> NDArray[np.float64]:
    bits = _split_mix(_split_mix(noise_key(seed, purpose), index), tokens.astype(np.uint64))
    noise: NDArray[np.float64] = -np.log(-np.log(((bits >> 12) + 0.5) * _UNIT))
    return noise


def _split_mix(state: int, counter: Bits) -> Bits:
    """Output number `counter` of SplitMix64, for one counter or an array of uint64."""
    bits = (counter * _GOLDEN + state) & _MASK
    bits = ((bits ^ bits >> 30) * 0xBF58476D1CE4E5B9) & _MASK
    bits = ((bits ^ bits >> 27) * 0x94D049BB133111EB) & _MASK
    return bits ^ bits >> 31  # type: ignore[no-any-return]
