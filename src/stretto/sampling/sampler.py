"""The sampler chain, in llama-server's order: bias, penalties, top-k, top-p, min-p, temperature."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stretto.core.batch import Draw
from stretto.core.settings import SamplingSettings
from stretto.sampling import whole_row
from stretto.sampling.noise import noise_key

# Past this many, selecting candidates in the back end is slower than working on the whole row.
_MOST_CANDIDATES = 512
# Below this a draw is greedy anyway, and dividing by it could overflow.
_COLDEST = 1e-30


def banned_tokens(settings: SamplingSettings, end_tokens: Collection[int]) -> set[int]:
    banned = {token for token, bias in settings.logit_bias.items() if bias == -math.inf}
    return banned.union(end_tokens) if settings.ignore_eos else banned


class Sampler:
    """Holds no state: a token is a function of the settings, the logits and the history."""

    def __init__(
        self, settings: SamplingSettings, end_tokens: Collection[int], prompt_tokens: int
    ) -> None:
        banned = banned_tokens(settings, end_tokens)
        bias = {**settings.logit_bias, **dict.fromkeys(banned, -math.inf)}
        top_k = 1 if settings.temperature < _COLDEST else max(settings.top_k, 0)
        s = replace(settings, logit_bias=bias, top_k=top_k, min_p=min(settings.min_p, 1))
        self._settings, self._prompt_tokens = s, prompt_tokens

        # A ban only removes candidates. Any other change of logits could bring new ones in.
        reorders = s.penalizes or len(bias) > len(banned)
        self.draw: Draw | None = None
        if top_k and top_k + len(banned) <= _MOST_CANDIDATES and not reorders:
            self.draw = Draw(
                noise_key(s.seed), prompt_tokens, top_k, s.top_p, s.min_p, s.temperature, [*banned]
            )

    def choose(self, row: NDArray[np.float32], history: list[int]) -> int:
        """The token after the prompt and the reply so far, if the back end has drawn none."""
        return whole_row.draw(self._settings, row, history, len(history) - self._prompt_tokens)
