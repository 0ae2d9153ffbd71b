"""Adds drafts to a step's work, and verifies them."""

import logging
from collections.abc import Callable
from functools import partial

from stretto.backends.cpu.backend import layout_of
from stretto.backends.ops import Floats
from stretto.core.batch import Candidates, Span
from stretto.core.errors import ModelError
from stretto.draft.drafter import Drafter
from stretto.draft.governor import Governor, Turn
from stretto.draft.networks import NetworkDrafter
from stretto.draft.weightless import weightless_drafters
from stretto.engine.generation import Generation
from stretto.engine.messages import Finished
from stretto.engine.model import Model
from stretto.engine.scheduler import Scheduler, Work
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
    def __init__(self, model: Model, scheduler: Scheduler) -> None:
        drafters = drafters_of(model, scheduler)
        self._scheduler, self._batch = scheduler, model.settings.batch
        self.governor = Governor(drafters, model.weights_read)
        self._is_on = bool(drafters)

    def extend(self, work: list[Work], generations: dict[int, Generation]) -> int:
        """Gives drafts to those items of the work. Says how many rows it has added."""
        turns: dict[int, Turn] = {}
        for index, generation in generations.items() if self._is_on else ():
            sequence, span = work[index]
            depth = generation.deepest_draft
            if depth > 0 and (depth := self._scheduler.reserve(sequence, depth)):
                turns[index] = Turn(generation.writer, span, depth)
        if not turns:
            return 0
        rows = sum([len(item.span.tokens) for item in work])
        try:
            drafts = self.governor.choose([*turns.values()], rows, len(work), self._batch - rows)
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


def verify(
    generation: Generation,
    span: Span,
    rows: list[Candidates],
    logits: Callable[[int], Floats],
    first_row: int,
) -> tuple[list[int], Finished | Exception | None]:
    """Writes a token at each row, for as long as that token is the next row's.

    Gives the rows that count, and what has ended the reply. The tokens are drawn exactly as they
    would be one step at a time.
    """
    children = {
        place: row for row, place in enumerate(zip(span.parents, span.tokens[1:], strict=True), 1)
    }
    tokens, path = generation.sequence.tokens, [0]
    generation.drafted += len(children)
    while True:
        row = first_row + path[-1]
        try:
            ending = generation.advance(rows[row], partial(logits, row))
        except Exception as error:
            return path, error
        if ending or generation.must_restart or not (child := children.get((path[-1], tokens[-1]))):
            return path, ending
        path.append(child)
        generation.accepted += 1
