"""The sampler chain, in llama-server's order: bias, penalties, top-k, top-p, min-p, temperature."""

import math
from collections import Counter
from collections.abc import Callable, Collection

import numpy as np
from numpy.typing import NDArray

from stretto.core.batch import Candidates
from stretto.core.errors import RequestError
from stretto.core.settings import SamplingSettings
from stretto.sampling.noise import gumbel_noise

Ids = NDArray[np.int64]
Logits = NDArray[np.float64]

# Past this many, selecting candidates in the back end is slower than working on the whole row.
_MOST_CANDIDATES = 512
# Below this a draw is greedy anyway, and dividing by it could overflow.
_COLDEST = 1e-30


class Sampler:
    """Holds no state: a token is a function of the settings, the logits and the history."""

    def __init__(self, settings: SamplingSettings, end_tokens: Collection[int]) -> None:
        self._settings = s = settings
        self._bias = dict(s.logit_bias)
        if s.ignore_eos:
            self._bias |= dict.fromkeys(end_tokens, -math.inf)
        self._banned = {token for token, bias in self._bias.items() if bias == -math.inf}
        self._penalizes = s.repeat_last_n != 0 and (
            (s.repeat_penalty, s.presence_penalty, s.frequency_penalty) != (1, 0, 0)
        )
        self._top_k = 1 if s.temperature < _COLDEST else max(s.top_k, 0)

        # A ban only removes candidates. Any other change of logits could bring new ones in.
        wanted = self._top_k + len(self._banned)
        reorders = self._penalizes or len(self._bias) > len(self._banned)
        self._needs_row = reorders or not self._top_k or wanted > _MOST_CANDIDATES
        self.candidates_wanted = 1 if self._needs_row else wanted

    def choose(
        self,
        candidates: Candidates,
        whole_row: Callable[[], NDArray[np.float32]],
        history: list[int],
        index: int,
    ) -> int:
        """The `index`th token of the reply, after the prompt and reply so far in `history`."""
        if self._needs_row:
            tokens, logits = self._best_of_row(self._adjusted(whole_row(), history))
        else:
            ids, values = self._best_of_candidates(candidates)
            if len(ids) == 1:
                return ids[0]
            tokens, logits = np.array(ids), np.array(values)
        if not len(tokens):
            raise RequestError("logit_bias", "it bans every token")
        tokens, logits = self._truncated(tokens, logits - logits.max())
        if len(tokens) == 1:
            return int(tokens[0])
        noise = gumbel_noise(self._settings.seed, index, tokens)
        return int(tokens[(logits / self._settings.temperature + noise).argmax()])

    def _best_of_candidates(self, candidates: Candidates) -> tuple[list[int], list[float]]:
        ids, values, _ = candidates
        if not self._banned.isdisjoint(ids):
            values = [v for id_, v in zip(ids, values, strict=True) if id_ not in self._banned]
            ids = [id_ for id_ in ids if id_ not in self._banned]
        return ids[: self._top_k], values[: self._top_k]

    def _adjusted(self, row: NDArray[np.float32], history: list[int]) -> Logits:
        s, logits = self._settings, row.astype(np.float64)
        if self._bias:
            logits[list(self._bias)] += list(self._bias.values())
        if self._penalizes:
            counts = Counter(history[-s.repeat_last_n :] if s.repeat_last_n > 0 else history)
            seen = logits[list(counts)]
            seen = np.where(seen > 0, seen / s.repeat_penalty, seen * s.repeat_penalty)
            seen -= np.array(list(counts.values())) * s.frequency_penalty + s.presence_penalty
            logits[list(counts)] = seen
        return logits

    def _best_of_row(self, logits: Logits) -> tuple[Ids, Logits]:
        limited = 0 < self._top_k < len(logits)
        bar = np.partition(logits, -self._top_k)[-self._top_k] if limited else -math.inf
        tokens = np.flatnonzero(logits > bar if bar == -math.inf else logits >= bar)
        if limited:
            tokens = tokens[np.argsort(-logits[tokens], kind="stable")[: self._top_k]]
        return tokens, logits[tokens]

    def _truncated(self, tokens: Ids, logits: Logits) -> tuple[Ids, Logits]:
        """Top-p and min-p, for logits whose largest is 0.

        Both keep the likeliest tokens, so the cheap cut can go first, and few are left to sort.
        """
        top_p, floor = self._settings.top_p, min(self._settings.min_p, 1)
        weights = np.exp(logits)
        if top_p >= 1:
            kept = np.flatnonzero(weights >= floor)
            return tokens[kept], logits[kept]
        total = weights.sum()
        # All the tokens below this weight together cannot reach into the nucleus.
        negligible = min((1 - top_p) * total / len(tokens), 1)
        kept = np.flatnonzero(weights >= max(floor, negligible))
        kept = kept[np.argsort(-logits[kept], kind="stable")]
        kept = kept[: weights[kept].cumsum().searchsorted(top_p * total) + 1]
        return tokens[kept], logits[kept]
