"""From a row of logits to a token: the biases, the chain in the caller's order, and a draw."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stretto.core.batch import Draw
from stretto.core.sampling import SamplingSettings, active_samplers
from stretto.sampling import noise, repetition, shaping
from stretto.sampling.feedback import AdaptiveP, Mirostat
from stretto.sampling.infill import infill
from stretto.sampling.survivors import Survivors, Values
from stretto.weights.tokenizer import Tokenizer

# Past this many, selecting candidates in the back end is slower than working on the whole row.
_MOST_CANDIDATES = 512
_NATIVE_ORDER = ("top_k", "top_p", "min_p", "temperature")
_KEEP_THE_BEST = {*_NATIVE_ORDER, "top_n_sigma", "tfs_z"}  # so they change no greedy choice

Feedback = Mirostat | AdaptiveP | None


def banned_tokens(settings: SamplingSettings, end_tokens: Collection[int]) -> set[int]:
    banned = {token for token, bias in settings.logit_bias.items() if bias == -math.inf}
    return banned.union(end_tokens) if settings.ignore_eos else banned


class Choice(NamedTuple):
    token: int
    survivors: Survivors  # from which it was drawn
    feedback: Feedback  # for the next draw, if this one stands


class Sampler:
    """Holds no state: a token is a function of settings, logits, history and feedback."""

    def __init__(
        self, settings: SamplingSettings, tokenizer: Tokenizer, prompt_tokens: int
    ) -> None:
        self._settings, self._tokenizer, self._prompt_tokens = settings, tokenizer, prompt_tokens
        self._chain = active_samplers(settings)
        banned = banned_tokens(settings, tokenizer.end_tokens)
        bias = {**settings.logit_bias, **dict.fromkeys(banned, -math.inf)}
        self._biased, self._biases = np.array(list(bias), np.int64), np.array(list(bias.values()))

        self.first_feedback: Feedback = None
        if settings.mirostat:
            self.first_feedback = Mirostat.start(settings)
        elif "adaptive_p" in self._chain:
            self.first_feedback = AdaptiveP.start(settings)
        # A ban only removes candidates. Any other bias could bring new ones in.
        is_plain = self.first_feedback is None and len(bias) == len(banned)
        self.draw = self._native_draw([*banned]) if is_plain else None

    def biased(self, row: NDArray[np.float32]) -> Values:
        logits = row.astype(np.float64)
        logits[self._biased] += self._biases
        return logits

    def choose(
        self, alive: Survivors, history: list[int], feedback: Feedback, purpose: int = noise.DRAW
    ) -> Choice:
        """The token after the prompt and the reply so far. It may overwrite the logits."""
        s, index = self._settings, len(history) - self._prompt_tokens
        wants_original = isinstance(feedback, AdaptiveP) and not s.adaptive_updt_w_cur
        original = Survivors(alive.tokens, alive.logits.copy()) if wants_original else None
        for name in self._chain:
            alive = self._apply(name, alive, history, index)

        drawn_from = alive = alive.possible()
        if isinstance(feedback, Mirostat):
            drawn_from = alive = feedback.shape(alive, s, len(self._tokenizer))
        elif isinstance(feedback, AdaptiveP):
            drawn_from = feedback.shape(alive, s)
        scores = drawn_from.logits - drawn_from.logits.max()
        if drawn_from.size > 1:
            scores += noise.gumbel(s.seed, index, drawn_from.tokens, purpose)
        token = int(drawn_from.tokens[scores.argmax()])
        if feedback is not None:
            judged = original or alive
            logs = judged.log_probabilities()
            feedback = feedback.learn(float(logs[judged.tokens.searchsorted(token)]), s)
        return Choice(token, drawn_from, feedback)

    def _apply(self, name: str, alive: Survivors, history: list[int], index: int) -> Survivors:
        s, piece = self._settings, self._tokenizer.piece
        match name:
            case "penalties":
                if s.penalty_prompt is not None:
                    history = [*s.penalty_prompt, *history[self._prompt_tokens :]]
                repetition.penalize(alive, s, repetition.last(history, s.repeat_last_n), piece)
            case "dry":
                repetition.dry(alive, s, repetition.last(history, s.dry_penalty_last_n), piece)
            case "top_k":
                return shaping.top_k(alive, s.top_k)
            case "top_n_sigma":
                return shaping.top_n_sigma(alive.possible(), s.top_n_sigma)
            case "tfs_z":
                return shaping.tail_free(alive.possible(), s.tfs_z, s.min_keep)
            case "typ_p":
                return shaping.typical(alive.possible(), s.typical_p, s.min_keep)
            case "top_p":
                return shaping.top_p(alive.possible(), s.top_p, s.min_keep)
            case "min_p":
                return shaping.min_p(alive.possible(), s.min_p, s.min_keep)
            case "xtc" if noise.uniform(s.seed, index, noise.XTC) < s.xtc_probability:
                return shaping.exclude_top_choices(alive.possible(), s.xtc_threshold, s.min_keep)
            case "temperature":
                spread = 0 if s.mirostat else s.dynatemp_range
                return shaping.temperature(
                    alive.possible(), s.temperature, spread, s.dynatemp_exponent
                )
            case "infill":
                return infill(alive.possible(), self._tokenizer)
        return alive

    def _native_draw(self, banned: list[int]) -> Draw | None:
        """The chain as a back end runs it, if that gives the same token."""
        s, chain = self._settings, self._chain
        temperature = s.temperature if "temperature" in chain else 1
        if "temperature" in chain and s.dynatemp_range > 0:
            return None
        if temperature < shaping.COLDEST and _KEEP_THE_BEST.issuperset(chain):
            top_k = 1
        elif chain == [name for name in _NATIVE_ORDER if name in chain] and s.min_keep <= 1:
            top_k = s.top_k if "top_k" in chain else 0
        else:
            return None
        if not top_k or top_k + len(banned) > _MOST_CANDIDATES:
            return None
        top_p = s.top_p if "top_p" in chain else 1
        min_p = min(s.min_p, 1) if "min_p" in chain else 0
        key = noise.noise_key(s.seed)
        return Draw(key, self._prompt_tokens, top_k, top_p, min_p, temperature, banned)
