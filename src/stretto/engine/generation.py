"""One request's reply: taking each token, turning it into text, and knowing when to end."""

import math
import time
import uuid
from typing import Literal

from stretto.backends.ops import Floats
from stretto.core.batch import NEVER, Candidates
from stretto.core.drafting import DEEPEST_DRAFT
from stretto.core.errors import ModelError
from stretto.draft.drafter import Reply
from stretto.draft.governor import Writer
from stretto.engine.cut import Cut
from stretto.engine.holdback import Holdback
from stretto.engine.lossy.view import View
from stretto.engine.media import Media
from stretto.engine.messages import Finished, Request, Sink, Token, Usage
from stretto.engine.model import Model
from stretto.engine.picker import Pick, Picker, Row
from stretto.engine.reading import Reading
from stretto.engine.sequence import Sequence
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
        self.candidates_wanted = request.top_logprobs or 0
        self._tokenizer, self._context = model.tokenizer, model.context
        self._picker = Picker(request, model.tokenizer)
        self._holdback = Holdback(request.bans, self._picker) if request.bans else None
        self._text = TextStream(request.stop)
        self._indentation = Indentation(request.least_indent) if request.least_indent else None
        self._history = list(request.prompt)  # the sequence's tokens, until some are cut out

        self._cut = _cut_for(request, model)
        # The length at which the sequence must be computed again, with LongRoPE's long factors
        can_stretch = model.short_context < model.context
        self._stretches_at = model.short_context + 1 if can_stretch else NEVER
        self._loses_at, self._loss = _first_loss(model)
        self._lossy: tuple[str, ...] = ("prompt_compression",) if request.dropped else ()
        self._least_run = request.least_run if model.can_shift else 0

        self.sequence = _sequence_for(request, model, turn)
        self.must_restart = False  # the loop must then preempt the sequence, and call `restart`
        self._rewind_to: int | None = None
        self.restart()

        is_reported = request.reports_progress or request.scores_prompt
        self.reading = Reading(request, self.sequence, sink) if is_reported else None
        self.hidden: Floats | None = None  # of the latest output row, if the request wants it
        self.prompt_tokens, self._cached, self._sent = len(self.sequence.tokens), 0, 0
        self._started, self._first_token = request.started, 0.0  # times; 0 is not yet

        reply = Reply(
            self._history,
            len(request.prompt),
            request.shares_with,
            request.drafting,
            request.sampling,
            self._picker.forced_tokens,
        )
        self.writer, self._deepest = Writer(reply), _deepest_draft(request)
        self.drafted = self.accepted = 0

    def restart(self) -> None:
        """Sets the sequence's tokens and traits. The cache knows best from where it can go on."""
        history, sequence = self._history, self.sequence
        if self._rewind_to is not None:
            del history[self._rewind_to :]
        self._rewind_to, self.must_restart = None, False
        sequence.tokens = sequence.media.keyed(history) if sequence.media else history
        sequence.least_run = self._least_run
        stretched = len(history) >= self._stretches_at
        sequence.traits = self.request.traits._replace(stretched=stretched, draw=self._picker.draw)
        if self._cut and (discarded := self._cut.discarded(len(history))):
            sequence.tokens = self._cut.apply(history)
            sequence.traits = self._cut.adjusted(sequence.traits, discarded)
            sequence.least_run = min(self._cut.least_run, self._least_run or NEVER)
            self._note_loss("context_shift")

    def note_start(self) -> None:
        self._started = self._started or time.perf_counter()

    def note_admission(self) -> None:
        """Only the first one: after a preemption, what the sequence finds cached is its own."""
        self.note_start()
        self._cached = self.sequence.computed
        if self.sequence.lossy and "context_shift" not in self._lossy:
            self._note_loss("cache_reuse")
        if self.reading:
            self.reading.report(self.usage())

    def in_prompt(self, position: int) -> int:
        """Where a position of the sequence, as it was first admitted, lies in the request."""
        is_behind_cut = self._cut and position >= self._cut.keep
        return position + (len(self.request.prompt) - self.prompt_tokens if is_behind_cut else 0)

    @property
    def has_begun(self) -> bool:
        return self._first_token > 0

    @property
    def deepest_draft(self) -> int:
        """How far ahead it may be guessed, with room left for the token after the guesses."""
        if not (self._deepest and self._first_token):
            return 0
        depth, limit = self._context - len(self.sequence.tokens), self.request.max_tokens
        return min(self._deepest, depth, NEVER if limit is None else limit - self.written - 1)

    @property
    def written(self) -> int:
        return len(self._history) - len(self.request.prompt)

    def end_reasoning(self) -> bool:
        """Spends the reasoning budget, if the reply has reasoning tags. Any thread may call it."""
        self._picker.end_reasoning()
        return self.request.reasoning is not None

    def advance(self, candidates: Candidates, whole_row: Row) -> Finished | None:
        """Appends a token or asks for a rewind, and sends what is safe. Returns any ending."""
        if not math.isfinite(candidates.log_total):
            raise ModelError("the model's logits are not numbers; its file may be corrupt")
        self._first_token = self._first_token or time.perf_counter()
        if len(self._history) >= self._loses_at:
            self._note_loss(self._loss)
        if self.request.max_tokens == 0:
            return Finished("limit", "", self.usage())
        if self._holdback:
            return self._advance_under_bans(self._holdback, candidates, whole_row)
        pick = self._picker.pick(candidates, whole_row, self._history)
        self._append(pick.token)
        return self._send(pick, self._reason_to_end(pick.token, self._sent + 1))

    def usage(self) -> Usage:
        return Usage(
            self.prompt_tokens,
            self._cached,
            self._sent,
            self._first_token - self._started,
            time.perf_counter() - self._first_token,
            self.sequence.slot,
            self._lossy,
            self.drafted,
            self.accepted,
            self.request.dropped,
        )

    def _advance_under_bans(
        self, holdback: Holdback, candidates: Candidates, whole_row: Row
    ) -> Finished | None:
        history = self._history
        for _ in range(_DRAWS_PER_STEP):
            pick = self._picker.pick(candidates, whole_row, history)
            released, position = holdback.add(pick, self._piece(pick.token), len(history))
            if position is None:
                self._append(pick.token)
                reason = self._reason_to_end(pick.token, self.written + holdback.forfeited)
                return self._send_all(released + holdback.rest() if reason else released, reason)
            if position < len(history):
                break
        self._rewind_to, self.must_restart = position, True
        return None

    def _append(self, token: int) -> None:
        history, tokens = self._history, self.sequence.tokens
        history.append(token)
        if tokens is not history:
            tokens.append(token)
        self.must_restart = len(history) == self._stretches_at or len(tokens) == self._context

    def _note_loss(self, kind: str) -> None:
        if kind not in self._lossy:
            self._lossy += (kind,)

    def _reason_to_end(self, token: int, written: int) -> _Reason | None:
        if token in self._tokenizer.end_tokens:
            return "end"
        if (limit := self.request.max_tokens) is not None and written >= limit:
            return "limit"
        return None if self._cut or len(self._history) < self._context else "context"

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
        odds = pick.logprob, pick.alternatives
        self.sink(Token(pick.token, text, *odds, usage, request.after_chain, self.hidden))
        if self._text.stopped_by:
            return Finished("stop", self._text.stopped_by, usage)
        return Finished(reason, "", usage) if reason else None

    def _piece(self, token: int) -> bytes:
        """The token's bytes, as the reply shows them."""
        if token in self.request.preserved:
            return self._tokenizer.piece(token)
        return self._tokenizer.reply_piece(token)


def _sequence_for(request: Request, model: Model, turn: int) -> Sequence:
    """Without its tokens and traits, which `Generation.restart` sets."""
    tenant = request.shares_with
    media = Media(request.media, tenant) if request.media else None
    if request.scores_prompt:  # the cache has no logits
        tenant = None
    elif tenant is None and (request.bans or model.shifts_context):
        tenant = f"\0{uuid.uuid4()}"  # rewinds and shifts resume from a tree, so it gets its own
    view = _view_for(request, model)
    question = (view.question.start,) if view and view.question else ()
    return Sequence(
        [],
        tenant,
        every_row=request.scores_prompt,
        turn=turn,
        slot=request.slot,
        pinned=request.slot >= 0,
        marks=request.outline.boundaries + (media.marks if media else ()) + question,
        media=media,
        view=view,
    )


def _cut_for(request: Request, model: Model) -> Cut | None:
    if not model.shifts_context:
        return None
    keep = len(request.prompt) if request.keep < 0 else request.keep + model.tokenizer.adds_bos
    return Cut.of(model.context, keep, request.discard)


def _view_for(request: Request, model: Model) -> View | None:
    if not model.paging:
        return None
    after_media = (start + run.length for start, run in request.media)
    length, question = len(request.prompt), max([request.outline.last_paragraph, *after_media])
    return View(model.paging, length, question if question < length else None)


def _first_loss(model: Model) -> tuple[int, str]:
    """The length from which a mode changes the next token, and the mode's name."""
    if model.grouping:
        return model.grouping.width + 1, "self_extend"
    return model.paging.tokens + 1 if model.paging else NEVER, "context_paging"


def _deepest_draft(request: Request) -> int:
    stages, limits = request.drafting.stages, request.drafting.limits
    if stages == () or request.reports_hidden:
        return 0
    return min(limits.n_max, DEEPEST_DRAFT) if stages is None and limits.n_max else DEEPEST_DRAFT
