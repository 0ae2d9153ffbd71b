"""The samplers that steer toward a target, and learn from each draw: Mirostat and adaptive-p."""

import math
from typing import NamedTuple

import numpy as np

from stretto.core.sampling import SamplingSettings
from stretto.sampling.shaping import top_k
from stretto.sampling.survivors import Survivors

_ZIPF_TOKENS = 100  # from which Mirostat 1 estimates the exponent
_WIDTH, _PEAK, _SHARPNESS = 0.3, 5.0, 10.0  # of adaptive-p's curve


class Mirostat(NamedTuple):
    mu: float  # the most surprise that is allowed, in bits

    @classmethod
    def start(cls, s: SamplingSettings) -> "Mirostat":
        return cls(2 * s.mirostat_tau)

    def shape(self, alive: Survivors, s: SamplingSettings, vocabulary: int) -> Survivors:
        if s.mirostat == 1:
            return top_k(alive, self._zipf_count(alive, vocabulary))
        kept = -alive.log_probabilities() / math.log(2) <= self.mu
        return alive.where(kept) if kept.any() else top_k(alive, 1)

    def learn(self, log_probability: float, s: SamplingSettings) -> "Mirostat":
        surprise = -log_probability / math.log(2)
        return Mirostat(self.mu - s.mirostat_eta * (surprise - s.mirostat_tau))

    def _zipf_count(self, alive: Survivors, vocabulary: int) -> int:
        drops = -np.diff(np.sort(top_k(alive, _ZIPF_TOKENS).logits)[::-1])
        steps = np.log1p(1 / np.arange(1, len(drops) + 1))
        with np.errstate(all="ignore"):
            exponent = (steps * drops).sum() / (steps * steps).sum()
            excess = exponent - 1
            count = (excess * np.exp2(self.mu) / (1 - vocabulary**-excess)) ** (1 / exponent)
        return int(min(count, alive.size)) if count >= 1 else 1


class AdaptiveP(NamedTuple):
    """A decaying average of the probabilities of the tokens that were drawn."""

    total: float
    weight: float

    @classmethod
    def start(cls, s: SamplingSettings) -> "AdaptiveP":
        return cls(min(s.adaptive_target, 1) / (1 - s.adaptive_decay), 1 / (1 - s.adaptive_decay))

    def shape(self, alive: Survivors, s: SamplingSettings) -> Survivors:
        aim = min(max(2 * min(s.adaptive_target, 1) - self.total / self.weight, 0), 1)
        distance = np.abs(alive.probabilities() - aim) / _WIDTH
        return Survivors(alive.tokens, _PEAK - _SHARPNESS * distance**2 / (1 + distance))

    def learn(self, log_probability: float, s: SamplingSettings) -> "AdaptiveP":
        decay = s.adaptive_decay
        return AdaptiveP(math.exp(log_probability) + decay * self.total, 1 + decay * self.weight)
