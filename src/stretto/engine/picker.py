"""Picks a reply's tokens under all that its request asks: samplers, grammar, budget, scripts."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from stretto.backends.ops import Floats
from stretto.core.batch import Candidates
from stretto.core.errors import RequestError
from stretto.engine.messages import Request
from stretto.sampling import noise
from stretto.sampling.allowlist import Scripts, Stage
from stretto.sampling.dictation import apply_rules
from stretto.sampling.grammar import Mask
from stretto.sampling.guide import Guide, Move, Place
from stretto.sampling.sampler import Choice, Feedback, Sampler
from stretto.sampling.shaping import COLDEST, top_k
from stretto.sampling.survivors import Survivors
from stretto.weights.tokenizer import Tokenizer

Row = Callable[[], Floats]
Logprobs = tuple[float | None, list[tuple[int, float]]]


class Pick(NamedTuple):
    token: int
    logprob: float | None
    alternatives: list[tuple[int, float]]
    answer: int | None  # how many of its last bytes stop strings apply to; None is all


class Bookmark(NamedTuple):
    feedback: Feedback
    place: Place | None
    stage: Stage


class Picker:
    """Raises RequestError for a request that it cannot serve. What it compiles is cached."""

    def __init__(self, request: Request, tokenizer: Tokenizer) -> None:
        self._request, self._tokenizer = request, tokenizer
        self._sampler = Sampler(request.sampling, tokenizer, len(request.prompt))
        self._feedback, self._stage = self._sampler.first_feedback, Stage()
        is_guided = request.grammar or request.reasoning
        self._guide = Guide(request.grammar, request.reasoning, tokenizer) if is_guided else None
        self._scripts = Scripts(request.allowlist, tokenizer) if request.allowlist else None
        self._reports_chain = request.after_chain and request.top_logprobs is not None
        self.draw = None if self._reports_chain or request.dictation else self._sampler.draw
        self._is_plain = not (is_guided or request.allowlist or request.bans)
        self.was_forced = False
        # By position in the sequence: what bans have added to logits, and how often they struck
        self._penalties: dict[int, dict[int, float]] = {}
        self._retries: dict[int, int] = {}

    def pick(self, candidates: Candidates, row: Row, history: list[int]) -> Pick:
        """The next token, which is taken as written."""
        guide, token, choice = self._guide, candidates.drawn, None
        if self._is_plain and token >= 0 and self._request.top_logprobs is None:
            return Pick(token, None, [], None)
        forced = guide.forced() if guide else None
        if not forced and (token < 0 or self._is_biased(len(history))):
            choice = self._choose(row, history)
            token = choice.token
        move: Move | None = None
        if guide:
            if forced := forced or guide.forced(token):
                (token, move), choice = forced, None
            elif not (move := guide.move(token)):
                choice = self._choose(row, history, guide.mask_after(token))
                token, move = choice.token, guide.move(choice.token)
            if not move:
                raise self._dead_end()
            if token not in self._tokenizer.end_tokens:
                guide.make(move)
            self.was_forced = bool(forced)
        if choice:
            self._feedback = choice.feedback
        if self._scripts:
            written = len(history) - len(self._request.prompt)
            self._stage = self._scripts.after(self._stage, self._tokenizer.piece(token), written)
        logprobs = self._logprobs(token, candidates, row, choice)
        return Pick(token, *logprobs, move.answer if move else None)

    def forced_tokens(self) -> list[int]:
        """A guess at the next tokens, where there is no choice of text. It changes no pick."""
        return self._guide.foreseen() if self._guide else []

    def end_reasoning(self) -> None:
        if self._guide:
            self._guide.thinking.budget = 0

    def bookmark(self) -> Bookmark:
        return Bookmark(self._feedback, self._guide.place if self._guide else None, self._stage)

    def go_back(self, to: Bookmark, position: int, penalized: Iterable[int], bias: float) -> None:
        """Returns to before the token at `position`, which must now come out differently."""
        self._feedback, place, self._stage = to
        if self._guide and place:
            self._guide.go_back(place)
        self._retries = {position: self._retries.get(position, 0)} | {
            at: count for at, count in self._retries.items() if at < position
        }
        self._penalties = {at: each for at, each in self._penalties.items() if at <= position}
        penalties = self._penalties.setdefault(position, {})
        for token in penalized:
            penalties[token] = penalties.get(token, 0) + bias
        if not penalties or not bias:  # the same noise would only give the same token again
            self._retries[position] += 1

    def _is_biased(self, position: int) -> bool:
        """Whether an allowlist or a ban applies there. The back end's draw knows neither."""
        if self._scripts and self._scripts.biases(self._stage) is not None:
            return True
        return position in self._penalties

    def _choose(self, row: Row, history: list[int], mask: Mask | None = None) -> Choice:
        raw = row()
        logits = self._sampler.biased(raw)
        if self._scripts and (biases := self._scripts.biases(self._stage)) is not None:
            logits[: len(biases)] += biases
            logits[len(biases) :] = -math.inf
        if rules := self._request.dictation:
            apply_rules(rules, logits, history[len(self._request.prompt) :])
        for token, bias in self._penalties.get(len(history), {}).items():
            logits[token] += bias
        alive = Survivors.of(logits, None if mask is None else np.flatnonzero(mask))
        if not alive.size:
            raise self._dead_end()
        if alive.logits.max() == -math.inf:  # biases that ban all that is allowed are ignored
            alive = Survivors(alive.tokens, raw[alive.tokens].astype(np.float64))
        retries = self._retries.get(len(history), 0)
        purpose = noise.RETRY + retries if retries else noise.DRAW
        return self._sampler.choose(alive, history, self._feedback, purpose)

    def _logprobs(
        self, token: int, candidates: Candidates, row: Row, choice: Choice | None
    ) -> Logprobs:
        if (count := self._request.top_logprobs) is None:
            return None, []
        if self._reports_chain:
            return self._after_chain(token, candidates, choice, count)
        ids, logits, total, _ = candidates
        own = logits[ids.index(token)] if token in ids else float(row()[token])
        best = zip(ids[:count], logits, strict=False)
        return own - total, [(id_, logit - total) for id_, logit in best]

    def _after_chain(
        self, token: int, candidates: Candidates, choice: Choice | None, count: int
    ) -> Logprobs:
        if not choice:
            return 0.0, [(token, 0.0)][:count]
        logs = Survivors(choice.survivors.tokens, choice.survivors.log_probabilities())
        best = top_k(logs, max(count, 1))
        order = best.ranking()
        listed = list(zip(best.tokens[order].tolist(), best.logits[order].tolist(), strict=True))
        if self._request.sampling.temperature < COLDEST:  # llama-server lists the losers too
            listed += [(id_, -math.inf) for id_ in candidates.tokens if id_ not in best.tokens]
        return float(logs.logits[logs.tokens.searchsorted(token)]), listed[:count]

    def _dead_end(self) -> RequestError:
        field = self._request.grammar.field if self._request.grammar else None
        return RequestError(field, "no token of this model can continue the reply under it")
