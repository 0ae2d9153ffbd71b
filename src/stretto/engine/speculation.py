"""Adds drafts to a step's work, and verifies them."""

import logging
import time
from collections.abc import Mapping
from functools import partial

from stretto.backends.cpu.backend import layout_of
from stretto.core.batch import Candidates, Copies
from stretto.core.errors import ModelError
from stretto.draft.drafter import Drafter
from stretto.draft.governor import Governor, Turn
from stretto.draft.networks import NetworkDrafter
from stretto.draft.weightless import weightless_drafters
from stretto.engine.generation import Generation
from stretto.engine.messages import Finished
from stretto.engine.model import Model
from stretto.engine.scheduler import Scheduler, Work
from stretto.engine.sequence import Sequence
from stretto.engine.status import Totals
from stretto.models.drafters.network import DraftNetwork

log = logging.getLogger(__name__)


def drafters_of(model: Model, scheduler: Scheduler) -> list[Drafter]:
    if not (model.layout.causal and model.backend.verifies_drafts):
        return []
    drafters = weightless_drafters(model.settings.draft, model.tokenizer)
    if network := model.wiring.drafter:
        _check_shifting(model, network)
        checkpoints = scheduler.pool.checkpoints
        states = checkpoints.states if checkpoints else None
        drafters.append(NetworkDrafter(network, model.backend, len(model.tokenizer), states))
    elif (settings := model.settings.draft).model and settings.options.stages:
        log.warning("%s is not used: none of the named drafters has weights", settings.model)
    return drafters


def _check_shifting(model: Model, network: DraftNetwork) -> None:
    """Those modes decide the reply, so a drafter must not be what turns them off."""
    settings, wiring = model.settings, model.wiring
    is_asked = (settings.context_shift or settings.group_factor > 1) and not model.encoder
    if is_asked and not model.layout.movable and layout_of(wiring.network, settings).movable:
        raise ModelError(
            f"{network.source.file.path} cannot draft for {model.file.path.name} with "
            "--context-shift or -gan: its window or recurrent state cannot be shifted; "
            "leave out one or the other"
        )


class Speculation:
    def __init__(self, model: Model, scheduler: Scheduler, totals: Totals) -> None:
        drafters = drafters_of(model, scheduler)
        self._backend, self._batch = model.backend, model.settings.batch
        self._scheduler, self._totals = scheduler, totals
        self._governor = Governor(drafters, model.weights_read, model.tokenizer.end_tokens)
        self._is_on = bool(drafters)
        # Of the step under way: its spans, its drafted rows, whether all decode, and its start
        self._step = 0, 0, False, 0.0

    def add_drafts(self, work: list[Work], jobs: Mapping[Sequence, object], copies: Copies) -> None:
        """Hangs guesses on the spans of the replies that are being written."""
        # Drafters run first: they would read a page before it is copied, or overwrite its source.
        writing = {
            index: job
            for index, (sequence, span) in enumerate(() if copies else work)
            if sequence.pending == span.outputs == 1
            and not span.given  # a ban can rewind to an image that ends the prompt
            and isinstance(job := jobs[sequence], Generation)
        }
        turns: dict[int, Turn] = {}
        for index, generation in writing.items() if self._is_on else ():
            sequence, span = work[index]
            depth = generation.deepest_draft
            if depth > 0 and (depth := self._scheduler.reserve(sequence, depth)):
                turns[index] = Turn(generation.writer, span, depth)
        drafted = self._draft(work, turns) if turns else 0
        self._step = len(work), drafted, len(writing) == len(work), time.perf_counter()

    def note_step(self) -> None:
        """Once the step is committed: tells the governor what its rows have cost."""
        spans, drafted, is_typical, start = self._step
        if spans:
            seconds = time.perf_counter() - start
            self._governor.note_step(spans, drafted, seconds, is_typical=is_typical)

    def verify(
        self,
        generation: Generation,
        item: Work,
        rows: list[Candidates],
        first_row: int,
        first_token: int,
    ) -> tuple[list[int], Finished | None]:
        """Writes a token at each row, for as long as that token is the next row's.

        The tokens are drawn exactly as they would be one step at a time. It commits and returns
        the span's rows that count, with the reply's ending if that has come.
        """
        (sequence, span), path, logits = item, [0], self._backend.logits
        guesses = zip(span.parents, span.tokens[1:], strict=True)
        children = {parent_and_token: row for row, parent_and_token in enumerate(guesses, 1)}
        generation.drafted += len(children)
        try:
            while True:
                row = first_row + path[-1]
                ending = generation.advance(rows[row], partial(logits, row))
                child = children.get((path[-1], sequence.tokens[-1]))
                if ending or generation.must_restart or not child:
                    return path, ending
                path.append(child)
                generation.accepted += 1
        finally:  # a reply that fails leaves its state in the cache too
            self._backend.accept([first_token + path[-1]])
            self._scheduler.commit(item, len(path))
            self._totals.note_draft(len(span.parents), len(path) - 1)

    def finish(self, generation: Generation) -> None:
        self._governor.finish(generation.writer)

    def close(self) -> None:
        self._governor.close()

    def _draft(self, work: list[Work], turns: dict[int, Turn]) -> int:
        """`turns` are by their index in the work. Returns how many rows it has added."""
        rows = sum([len(item.span.tokens) for item in work])
        try:
            drafts = self._governor.choose([*turns.values()], rows, len(work), self._batch - rows)
        except Exception:  # guessing is never worth a request
            log.exception("speculation has failed, and is now off")
            self._is_on = False
            return 0
        added = 0
        for index, (tokens, parents) in zip(turns, drafts, strict=True):
            if tokens:
                sequence, span = work[index]
                tokens, added = [*span.tokens, *tokens], added + len(tokens)
                span = span._replace(tokens=tokens, outputs=len(tokens), parents=parents)
                work[index] = Work(sequence, span)
        return added
