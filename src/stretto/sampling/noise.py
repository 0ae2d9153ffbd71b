"""Randomness as a function of seed, output index and token id, with no state to save or rewind."""

import numpy as np
from numpy.typing import NDArray

_GOLDEN = 0x9E3779B97F4A7C15
_MASK = 2**64 - 1
_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)  # the finalizer of SplitMix64


def gumbel_noise(seed: int, index: int, tokens: NDArray[np.int64]) -> NDArray[np.float64]:
    """The largest of logit + noise is a draw from the softmax of the logits."""
    stream = _mix(_mix(seed + _GOLDEN & _MASK) + index & _MASK)
    bits = tokens.astype(np.uint64) * _GOLDEN + stream
    for shift, factor in _ROUNDS:
        bits = (bits ^ bits >> shift) * factor
    uniform = ((bits >> 12) + 0.5) * 2.0**-52
    noise: NDArray[np.float64] = -np.log(-np.log(uniform))
    return noise


def _mix(bits: int) -> int:
    for shift, factor in _ROUNDS:
        bits = (bits ^ bits >> shift) * factor & _MASK
    return bits ^ bits >> 31
