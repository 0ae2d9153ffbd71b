"""What the engine has done and is doing. Its thread writes this, and any thread may read it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from stretto.engine.generation import Generation
from stretto.engine.messages import Request


class SlotReport(NamedTuple):
    """A slot's latest request."""

    task: int
    request: Request
    running: bool
    cached: int
    computed: int  # of the prompt, the cached tokens included
    written: int


@dataclass
class Totals:
    prompt_tokens: int = 0  # without the cached ones
    cached_tokens: int = 0
    prompt_seconds: float = 0.0
    reply_tokens: int = 0
    reply_seconds: float = 0.0
    steps: int = 0
    spans: int = 0
    longest: int = 0


@dataclass
class Status:
    totals: Totals = field(default_factory=Totals)
    _tasks: Iterator[int] = field(default_factory=count)
    _running: dict[Generation, int] = field(default_factory=dict)
    _finished: dict[int, SlotReport] = field(default_factory=dict)

    def begin(self, generation: Generation) -> bool:
        """False if it has run before, and was preempted."""
        if generation in self._running:
            return False
        self._running[generation] = next(self._tasks)
        return True

    def end(self, generation: Generation) -> None:
        if (task := self._running.pop(generation, None)) is None:
            return
        report, usage, totals = _report(generation, task), generation.usage(), self.totals
        self._finished[generation.sequence.slot] = report._replace(running=False)
        totals.prompt_tokens += max(report.computed - report.cached, 0)
        totals.cached_tokens += report.cached
        totals.longest = max(totals.longest, report.computed + report.written)
        totals.prompt_seconds += max(usage.prompt_seconds, 0)
        if report.written:
            totals.reply_tokens += report.written
            totals.reply_seconds += usage.reply_seconds

    def slots(self) -> dict[int, SlotReport]:
        running = {
            generation.sequence.slot: _report(generation, task)
            for generation, task in self._running.copy().items()
            if generation.sequence.lease
        }
        return self._finished | running


def _report(generation: Generation, task: int) -> SlotReport:
    request, sequence = generation.request, generation.sequence
    written = len(sequence.tokens) - len(request.prompt)
    computed = len(request.prompt) if written else sequence.computed
    return SlotReport(task, request, True, generation.usage().cached_tokens, computed, written)
