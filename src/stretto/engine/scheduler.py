"""Decides which tokens each step computes. It sees only integers."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from stretto.cache.pool import Lease, PagePool
from stretto.core.batch import Span

# While anyone is waiting for a next token, a step reads at most this many tokens of prompts.
# That is enough for the kernels to run near full speed.
SHARED_STEP_TOKENS = 64


@dataclass(eq=False)
class Sequence:
    """Its work is always the same: to compute `tokens[computed:]`, after which one is appended."""

    tokens: list[int]
    tree: str | None  # whose prefixes it shares; None shares nothing
    computed: int = 0
    lease: Lease | None = None
    slot: int = -1

    @property
    def pending(self) -> int:
        return len(self.tokens) - self.computed


class Work(NamedTuple):
    sequence: Sequence
    span: Span


class Schedule(NamedTuple):
    work: list[Work]
    copies: list[tuple[int, int]]
    admitted: list[Sequence]


class Scheduler:
    """The pool must hold the longest sequence alone; then the oldest always makes progress."""

    def __init__(self, pool: PagePool, parallel: int, batch: int) -> None:
        self._pool, self._parallel, self._batch = pool, parallel, batch
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []  # oldest first

    def add(self, sequence: Sequence) -> None:
        self.waiting.append(sequence)

    def remove(self, sequence: Sequence) -> None:
        """Whatever it has computed stays cached."""
        if sequence.lease:
            self._pool.release(sequence.lease, sequence.tokens, sequence.computed)
            self.running.remove(sequence)
            sequence.lease, sequence.computed = None, 0
        else:
            self.waiting.remove(sequence)

    def schedule(self) -> Schedule:
        self._make_room()
        admitted = self._admit()
        copies = [s.lease.copy for s in admitted if s.lease and s.lease.copy]
        return Schedule(self._share_step(), copies, admitted)

    def commit(self, work: Work) -> None:
        sequence = work.sequence
        assert sequence.lease
        sequence.computed += len(work.span.tokens)
        self._pool.publish(sequence.lease, sequence.tokens, sequence.computed)

    def _make_room(self) -> None:
        """Find a page for each new token, preempting the youngest sequences if need be."""
        for sequence in list(self.running):
            while sequence.lease and not self._pool.extend(sequence.lease, len(sequence.tokens)):
                youngest = self.running[-1]
                self.remove(youngest)
                self.waiting.appendleft(youngest)

    def _admit(self) -> list[Sequence]:
        admitted = []
        while self.waiting and len(self.running) < self._parallel:
            sequence = self.waiting[0]
            sequence.lease = self._pool.acquire(sequence.tokens, sequence.tree)
            if not sequence.lease:
                break
            sequence.computed = sequence.lease.cached
            taken = {other.slot for other in self.running}
            sequence.slot = next(slot for slot in range(self._parallel) if slot not in taken)
            self.running.append(self.waiting.popleft())
            admitted.append(sequence)
        return admitted

    def _share_step(self) -> list[Work]:
        """Split the step evenly; what the short sequences leave goes to the long ones."""
        queue = sorted(self.running[: self._batch], key=lambda sequence: sequence.pending)
        decoding = sum(sequence.pending == 1 for sequence in queue)
        budget = self._batch
        if decoding:
            budget = min(budget, max(decoding + SHARED_STEP_TOKENS, len(queue)))
        work = []
        for index, sequence in enumerate(queue):
            assert sequence.lease
            count = min(sequence.pending, budget // (len(queue) - index))
            budget -= count
            start, outputs = sequence.computed, int(count == sequence.pending)
            span = Span(
                sequence.tokens[start : start + count], start, sequence.lease.pages, outputs
            )
            work.append(Work(sequence, span))
        return work
