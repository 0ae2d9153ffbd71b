"""The sampler chain, in llama-server's order: bias, penalties, top-k, top-p, min-p, temperature."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from stretto.core.batch import Candidates
from stretto.core.settings import SamplingSettings
from stretto.sampling import whole_row
from stretto.sampling.noise import gumbel_list

# Past this many, selecting candidates in the back end is slower than working on the whole row.
_MOST_CANDIDATES = 512
# Below this a draw is greedy anyway, and dividing by it could overflow.
_COLDEST = 1e-30


def banned_tokens(settings: SamplingSettings, end_tokens: Collection[int]) -> set[int]:
    banned = {token for token, bias in settings.logit_bias.items() if bias == -math.inf}
    return banned.union(end_tokens) if settings.ignore_eos else banned


class Sampler:
    """Holds no state: a token is a function of the settings, the logits and the history."""

    def __init__(self, settings: SamplingSettings, end_tokens: Collection[int]) -> None:
        self._banned = banned_tokens(settings, end_tokens)
        bias = {**settings.logit_bias, **dict.fromkeys(self._banned, -math.inf)}
        top_k = 1 if settings.temperature < _COLDEST else max(settings.top_k, 0)
        self._settings = replace(
            settings, logit_bias=bias, top_k=top_k, min_p=min(settings.min_p, 1)
        )

        # A ban only removes candidates. Any other change of logits could bring new ones in.
        wanted = top_k + len(self._banned)
        reorders = settings.penalizes or len(bias) > len(self._banned)
        self._needs_row = reorders or not top_k or wanted > _MOST_CANDIDATES
        self.candidates_wanted = 1 if self._needs_row else wanted

    def choose(
        self,
        candidates: Candidates,
        row: Callable[[], NDArray[np.float32]],
        history: list[int],
        index: int,
    ) -> int:
        """The `index`th token of the reply, after the prompt and reply so far in `history`."""
        if self._needs_row:
            return whole_row.draw(self._settings, row(), history, index)
        return self._draw(candidates, index)

    def _draw(self, candidates: Candidates, index: int) -> int:
        """In plain Python, since NumPy is slow to start once a step has emptied the caches."""
        s, (tokens, logits, _) = self._settings, candidates
        if not self._banned.isdisjoint(tokens):
            logits = [v for t, v in zip(tokens, logits, strict=True) if t not in self._banned]
            tokens = [token for token in tokens if token not in self._banned]
        if s.top_k == 1:
            return tokens[0]

        best = logits[0]
        weights = [math.exp(logit - best) for logit in logits[: s.top_k]]
        kept = len(weights)
        if s.top_p < 1:
            mass = list(accumulate(weights))
            kept = bisect_left(mass, s.top_p * mass[-1]) + 1
        while weights[kept - 1] < s.min_p:
            kept -= 1
        if kept == 1:
            return tokens[0]
        noise = gumbel_list(s.seed, index, tokens[:kept])
        scores = [(v - best) / s.temperature + g for v, g in zip(logits, noise, strict=False)]
        return tokens[scores.index(max(scores))]
