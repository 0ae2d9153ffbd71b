"""What the engine has done and is doing. Its thread writes this, and any thread may read it."""

import logging
from dataclasses import dataclass
from itertools import count, zip_longest
from typing import NamedTuple

from stretto.cache.tree import Scope, common_length
from stretto.core.media import Placed
from stretto.engine.departure import Departure, departure
from stretto.engine.generation import Generation
from stretto.engine.messages import Request
from stretto.weights.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_LEAST_SIMILARITY = 0.1  # the share of a prompt that a slot must have, as in llama-server


class SlotReport(NamedTuple):
    """A slot's latest request."""

    task: int
    departure: Departure | None
    request: Request
    running: bool
    prompt_tokens: int
    cached: int
    computed: int  # of the prompt, the cached tokens included
    written: int


class SlotContents(NamedTuple):
    """The sequence that a slot stands for."""

    scope: Scope
    tokens: list[int]
    marks: tuple[int, ...] = ()
    shared: bool = True  # if not, it has asked to stay out of the cache
    media: Placed = ()


@dataclass
class Totals:
    prompt_tokens: int = 0  # without the cached ones
    cached_tokens: int = 0
    disk_tokens: int = 0  # of the cached ones
    shifted_tokens: int = 0  # likewise
    prompt_seconds: float = 0.0
    reply_tokens: int = 0
    reply_seconds: float = 0.0
    steps: int = 0
    spans: int = 0
    longest: int = 0  # sequence, in tokens
    encoded_tiles: int = 0
    drafts: int = 0
    drafted: int = 0
    accepted: tuple[int, ...] = ()  # for each position in a draft

    def note_draft(self, tokens: int, accepted: int) -> None:
        self.drafts += 1
        self.drafted += tokens
        self.accepted = tuple(map(sum, zip_longest(self.accepted, [1] * accepted, fillvalue=0)))


class Status:
    def __init__(self, tokenizer: Tokenizer, slots: int) -> None:
        self._slots = slots
        self.totals, self._tokenizer, self._tasks = Totals(), tokenizer, count()
        self.contents: dict[tuple[str, int], SlotContents] = {}  # by tenant and slot, oldest first
        self._running: dict[Generation, tuple[int, Departure | None]] = {}
        self._finished: dict[tuple[str, int], SlotReport] = {}

    def begin(self, generation: Generation) -> bool:
        """Notes an admission. False if it has run before, and was preempted."""
        if generation in self._running:
            return False
        sequence, totals = generation.sequence, self.totals
        left = departure(generation, self._tokenizer)
        self._running[generation] = task, _ = next(self._tasks), left
        totals.cached_tokens += sequence.computed
        totals.disk_tokens += sequence.hit.from_disk
        totals.shifted_tokens += sequence.hit.shifted
        if left:
            log.info("slot %d, task %d: %s", sequence.slot, task, left)
        return True

    def end(self, generation: Generation) -> None:
        """Must be called before the scheduler removes its sequence."""
        if not (begun := self._running.pop(generation, None)):
            return
        report, usage, totals = _report(generation, *begun), generation.usage(), self.totals
        tenant, sequence = generation.request.tenant, generation.sequence
        if sequence.lease:  # or it has been preempted, and the slot may be another's by now
            self.replace(tenant, sequence.slot, _contents(generation))
            self._finished[tenant, sequence.slot] = report._replace(running=False)
        totals.prompt_tokens += max(report.computed - report.cached, 0)
        totals.longest = max(totals.longest, report.computed + report.written)
        totals.prompt_seconds += max(usage.prompt_seconds, 0)
        if report.written:
            totals.reply_tokens += report.written
            totals.reply_seconds += usage.reply_seconds

    def replace(self, tenant: str, slot: int, contents: SlotContents | None) -> None:
        self._finished.pop((tenant, slot), None)
        self.contents.pop((tenant, slot), None)
        if contents:
            self.contents[tenant, slot] = contents

    def slots_for(self, tenant: str, prompt: list[int]) -> tuple[int, ...]:
        """In order of preference: those like the prompt, empty ones, the least recently used."""
        shared = {
            slot: common_length(contents.tokens, prompt)
            for (owner, slot), contents in self.contents.items()
            if owner == tenant
        }
        similar = (slot for slot in shared if shared[slot] > _LEAST_SIMILARITY * len(prompt))
        empty = (slot for slot in range(self._slots) if slot not in shared)
        return *sorted(similar, key=lambda slot: -shared[slot]), *empty, *shared

    def slots(self, tenant: str | None) -> dict[int, SlotReport]:
        """What is running, whoever's it is; and in the other slots, that tenant's last request."""
        finished = self._finished.copy().items()
        return {slot: report for (owner, slot), report in finished if owner == tenant} | {
            generation.sequence.slot: _report(generation, *begun)
            for generation, begun in self._running.copy().items()
            if generation.sequence.lease
        }


def _contents(generation: Generation) -> SlotContents:
    request, sequence = generation.request, generation.sequence
    end = sequence.computed
    media, end = sequence.media.before(end) if sequence.media else ((), end)
    return SlotContents(
        Scope(request.tenant, sequence.traits.numerics, sequence.lossy),
        sequence.tokens[:end],
        (*sequence.marks, generation.prompt_tokens - 1),
        request.cache_prompt,
        media,
    )


def _report(generation: Generation, task: int, left: Departure | None) -> SlotReport:
    (prompt, cached, *_), written = generation.usage(), generation.written
    computed = prompt if written else generation.sequence.computed
    return SlotReport(task, left, generation.request, True, prompt, cached, computed, written)
