"""One request's reply: choosing each token, turning it into text, and knowing when to end."""

import math
import time
from collections.abc import Callable
from typing import Literal

from stretto.backends.ops import Floats
from stretto.core.batch import Candidates
from stretto.core.errors import ModelError
from stretto.engine.messages import Finished, Request, Sink, Token, Usage
from stretto.engine.model import Model
from stretto.engine.scheduler import Sequence
from stretto.engine.text import TextStream
from stretto.sampling.sampler import Sampler


class Generation:
    def __init__(self, request: Request, sink: Sink, model: Model, turn: int = 0) -> None:
        self.sink, self._request = sink, request
        self._tokenizer, self._context = model.tokenizer, model.context
        self._sampler = Sampler(request.sampling, self._tokenizer.end_tokens, len(request.prompt))
        # The length at which the sequence must be computed again, with LongRoPE's long factors
        self.stretches_at = model.short_context + 1
        stretched = len(request.prompt) >= self.stretches_at
        self.sequence = Sequence(
            list(request.prompt),
            request.tenant if request.cache_prompt else None,
            request.traits._replace(stretched=stretched, draw=self._sampler.draw),
            turn=turn,
        )
        self._text = TextStream(request.stop)
        self.candidates_wanted = request.top_logprobs or 0
        self._cached = 0
        self._started = self._first_token = 0.0

    def note_admission(self) -> None:
        """Only the first counts: after a preemption, the sequence finds its own pages."""
        if not self._started:
            self._started, self._cached = time.perf_counter(), self.sequence.computed

    def advance(self, candidates: Candidates, whole_row: Callable[[], Floats]) -> Finished | None:
        """Append a token and send it. Returns the ending, if it was the last."""
        if not math.isfinite(candidates.log_total):
            raise ModelError("the model's logits are not numbers; its file may be corrupt")
        self._first_token = self._first_token or time.perf_counter()
        request, tokens = self._request, self.sequence.tokens
        if request.max_tokens == 0:
            return Finished("limit", "", self._usage())

        if (token := candidates.drawn) < 0:
            token = self._sampler.choose(whole_row(), tokens)
        tokens.append(token)
        usage = self._usage()
        reason = self._reason_to_end(token, usage.reply_tokens)
        text = self._text.feed(self._tokenizer.reply_piece(token), last=reason is not None)
        self.sink(Token(token, text, *self._logprobs(token, candidates, whole_row), usage))
        if self._text.stopped_by:
            return Finished("stop", self._text.stopped_by, usage)
        return Finished(reason, "", usage) if reason else None

    def _reason_to_end(self, token: int, written: int) -> Literal["end", "limit", "context"] | None:
        if token in self._tokenizer.end_tokens:
            return "end"
        if written == self._request.max_tokens:
            return "limit"
        return "context" if len(self.sequence.tokens) >= self._context else None

    def _logprobs(
        self, token: int, candidates: Candidates, whole_row: Callable[[], Floats]
    ) -> tuple[float | None, list[tuple[int, float]]]:
        """From the raw logits, before any sampler."""
        if (count := self._request.top_logprobs) is None:
            return None, []
        ids, logits, total, _ = candidates
        own = logits[ids.index(token)] if token in ids else float(whole_row()[token])
        best = zip(ids[:count], logits, strict=False)
        return own - total, [(id_, logit - total) for id_, logit in best]

    def _usage(self) -> Usage:
        prompt = len(self._request.prompt)
        return Usage(
            prompt_tokens=prompt,
            cached_tokens=self._cached,
            reply_tokens=len(self.sequence.tokens) - prompt,
            prompt_seconds=self._first_token - self._started,
            reply_seconds=time.perf_counter() - self._first_token,
            slot=self.sequence.slot,
        )
