"""One request's reply: taking each token, turning it into text, and knowing when to end."""

import math
import time
import uuid
from typing import Literal

from stretto.core.batch import Candidates
from stretto.core.errors import ModelError
from stretto.engine.holdback import Holdback
from stretto.engine.messages import Finished, Request, Sink, Token, Usage
from stretto.engine.model import Model
from stretto.engine.picker import Pick, Picker, Row
from stretto.engine.scheduler import Sequence
from stretto.engine.text import Indentation, TextStream

_Reason = Literal["end", "limit", "context"]

# A ban of the newest token alone needs no step of the model, but others are waiting for theirs.
_DRAWS_PER_STEP = 4


def prepare(request: Request, model: Model) -> None:
    """Compiles and caches all that the request needs, and raises RequestError for its mistakes."""
    picker = Picker(request, model.tokenizer)
    if request.bans:
        Holdback(request.bans, picker)


class Generation:
    def __init__(self, request: Request, sink: Sink, model: Model, turn: int = 0) -> None:
        self.sink, self.request = sink, request
        self._tokenizer, self._context = model.tokenizer, model.context
        self._picker = Picker(request, model.tokenizer)
        self._holdback = Holdback(request.bans, self._picker) if request.bans else None
        # The length at which the sequence must be computed again, with LongRoPE's long factors
        self.stretches_at = model.short_context + 1
        stretched = len(request.prompt) >= self.stretches_at
        # A rewind resumes from the prefix cache, so it needs a tree even if it shares nothing.
        private = f"\0{uuid.uuid4()}" if request.bans else None
        self.sequence = Sequence(
            list(request.prompt),
            request.tenant if request.cache_prompt else private,
            request.traits._replace(stretched=stretched, draw=self._picker.draw),
            turn=turn,
        )
        self.rewind_to: int | None = None  # the length to which the loop must cut the sequence
        self._text = TextStream(request.stop)
        self._indentation = Indentation(request.least_indent) if request.least_indent else None
        self.candidates_wanted = request.top_logprobs or 0
        self._cached = self._sent = 0
        self._started = self._first_token = 0.0

    def note_admission(self) -> None:
        """Only the first counts: after a preemption, the sequence finds its own pages."""
        if not self._started:
            self._started, self._cached = time.perf_counter(), self.sequence.computed

    def end_reasoning(self) -> bool:
        """Spends the reasoning budget, if the reply has reasoning tags. Any thread may call it."""
        self._picker.end_reasoning()
        return self.request.reasoning is not None

    def advance(self, candidates: Candidates, whole_row: Row) -> Finished | None:
        """Append a token or ask for a rewind, and send what is safe. Returns the ending, if any."""
        if not math.isfinite(candidates.log_total):
            raise ModelError("the model's logits are not numbers; its file may be corrupt")
        self._first_token = self._first_token or time.perf_counter()
        if self.request.max_tokens == 0:
            return Finished("limit", "", self.usage())
        if self._holdback:
            return self._advance_under_bans(self._holdback, candidates, whole_row)
        tokens = self.sequence.tokens
        pick = self._picker.pick(candidates, whole_row, tokens)
        tokens.append(pick.token)
        return self._send(pick, self._reason_to_end(pick.token, self._sent + 1))

    def usage(self) -> Usage:
        return Usage(
            prompt_tokens=len(self.request.prompt),
            cached_tokens=self._cached,
            reply_tokens=self._sent,
            prompt_seconds=self._first_token - self._started,
            reply_seconds=time.perf_counter() - self._first_token,
            slot=self.sequence.slot,
        )

    def _advance_under_bans(
        self, holdback: Holdback, candidates: Candidates, whole_row: Row
    ) -> Finished | None:
        tokens, prompt = self.sequence.tokens, len(self.request.prompt)
        for _ in range(_DRAWS_PER_STEP):
            pick = self._picker.pick(candidates, whole_row, tokens)
            released, position = holdback.add(pick, self._piece(pick.token), len(tokens))
            if position is None:
                tokens.append(pick.token)
                reason = self._reason_to_end(pick.token, len(tokens) - prompt + holdback.forfeited)
                return self._send_all(released + holdback.rest() if reason else released, reason)
            if position < len(tokens):
                break
        self.rewind_to = position
        return None

    def _reason_to_end(self, token: int, written: int) -> _Reason | None:
        if token in self._tokenizer.end_tokens:
            return "end"
        if self._is_spent(written):
            return "limit"
        return "context" if len(self.sequence.tokens) >= self._context else None

    def _is_spent(self, written: int) -> bool:
        return self.request.max_tokens is not None and written >= self.request.max_tokens

    def _send_all(self, picks: list[Pick], reason: _Reason | None) -> Finished | None:
        for count, pick in enumerate(picks, 1):
            if ending := self._send(pick, reason if count == len(picks) else None):
                return ending
        return None

    def _send(self, pick: Pick, reason: _Reason | None) -> Finished | None:
        request, piece = self.request, self._piece(pick.token)
        self._sent += 1
        usage = self.usage()
        shielded = 0 if pick.answer is None else max(len(piece) - pick.answer, 0)
        if self._indentation and (cut := self._indentation.cut(piece)) is not None:
            piece, reason = piece[:cut], "limit"
        if request.most_seconds and usage.reply_seconds > request.most_seconds and b"\n" in piece:
            reason = reason or "limit"
        text = self._text.feed(piece, last=reason is not None, shielded=shielded)
        self.sink(
            Token(pick.token, text, pick.logprob, pick.alternatives, usage, request.after_chain)
        )
        if self._text.stopped_by:
            return Finished("stop", self._text.stopped_by, usage)
        return Finished(reason, "", usage) if reason else None

    def _piece(self, token: int) -> bytes:
        """As the reply shows it."""
        if token in self.request.preserved:
            return self._tokenizer.piece(token)
        return self._tokenizer.reply_piece(token)
