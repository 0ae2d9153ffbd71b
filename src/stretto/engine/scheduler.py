"""Decides which tokens each step computes. It sees only integers."""

from bisect import bisect_left, insort
from dataclasses import dataclass, field
from itertools import count
from operator import attrgetter
from typing import NamedTuple

from stretto.cache.lease import Lease
from stretto.cache.pool import Pool
from stretto.core.batch import Copies, Span, Traits

# While anyone is waiting for a next token, a step reads at most this many tokens of prompts.
# That is enough for the kernels to run near full speed.
SHARED_STEP_TOKENS = 64
_MOST_LOGIT_ROWS = 64  # of one span, as each is as wide as the vocabulary

_place = attrgetter("place")


@dataclass(eq=False)
class Sequence:
    """Its work is always the same: to compute `tokens[computed:]`."""

    tokens: list[int]
    tenant: str | None  # whose prefixes it shares; None shares nothing
    traits: Traits = field(default_factory=Traits)
    every_row: bool = False  # is an output; or else only the last
    turn: int = 0  # how many sequences of the same call come before it
    place: tuple[int, int] = (0, 0)  # in the queue
    computed: int = 0
    lease: Lease | None = None
    slot: int = -1  # the latest that it had
    pinned: bool = False  # it waits for that slot

    @property
    def pending(self) -> int:
        return len(self.tokens) - self.computed

    @property
    def tree(self) -> tuple[str, Traits] | None:
        return None if self.tenant is None else (self.tenant, self.traits.numerics)


class Work(NamedTuple):
    sequence: Sequence
    span: Span


class Schedule(NamedTuple):
    work: list[Work]
    copies: Copies
    window_copies: Copies
    admitted: list[Sequence]


class Scheduler:
    """The pool must hold the longest sequence alone; then the oldest always makes progress.

    Unless attention is causal, a sequence is computed whole, and a step takes as many as fit.
    """

    def __init__(self, pool: Pool, parallel: int, batch: int, *, causal: bool = True) -> None:
        self._pool, self._parallel, self._batch, self._causal = pool, parallel, batch, causal
        self._round, self._arrivals = 0, count()
        self.waiting: list[Sequence] = []
        self.running: list[Sequence] = []  # oldest first

    def add(self, sequence: Sequence) -> None:
        """Calls take turns, so that one with many sequences does not hold up the next."""
        sequence.place = self._round + 1 + sequence.turn, next(self._arrivals)
        insort(self.waiting, sequence, key=_place)

    def remove(self, sequence: Sequence) -> None:
        """Whatever it has computed stays cached."""
        if sequence.lease:
            self._pool.release(sequence.lease, sequence.tokens, sequence.computed)
            self.running.remove(sequence)
            sequence.lease, sequence.computed = None, 0
        else:
            del self.waiting[bisect_left(self.waiting, sequence.place, key=_place)]

    def preempt(self, sequence: Sequence) -> None:
        """It will go on from whatever the cache then has for its tokens and traits."""
        self.remove(sequence)
        insort(self.waiting, sequence, key=_place)

    def schedule(self) -> Schedule:
        self._make_room()
        if not (admitted := self._admit()):
            return Schedule(self._share_step(), (), (), admitted)
        leases = [sequence.lease for sequence in admitted if sequence.lease]
        copies = [lease.copy for lease in leases if lease.copy]
        window_copies = [lease.window_copy for lease in leases if lease.window_copy]
        return Schedule(self._share_step(), copies, window_copies, admitted)

    def commit(self, work: Work) -> None:
        sequence = work.sequence
        assert sequence.lease
        sequence.computed += len(work.span.tokens)
        self._pool.commit(sequence.lease, sequence.tokens, sequence.computed)

    def _make_room(self) -> None:
        """Find a page for each new token, preempting the youngest sequences if need be."""
        for sequence in list(self.running):
            while sequence.lease and not self._pool.extend(sequence.lease, len(sequence.tokens)):
                self.preempt(self.running[-1])

    def _admit(self) -> list[Sequence]:
        admitted, index = [], 0
        while index < len(self.waiting) and self._may_start(sequence := self.waiting[index]):
            taken = {other.slot for other in self.running}
            if sequence.pinned and sequence.slot in taken:
                index += 1
                continue
            sequence.lease = self._pool.acquire(sequence.tokens, sequence.tree)
            if not sequence.lease:
                break
            sequence.computed = sequence.lease.cached
            if sequence.slot < 0 or sequence.slot in taken:
                sequence.slot = next(slot for slot in count() if slot not in taken)
            self.running.append(self.waiting.pop(index))
            self._round = max(self._round, sequence.place[0])
            admitted.append(sequence)
        return admitted

    def _may_start(self, sequence: Sequence) -> bool:
        if self._causal:
            return len(self.running) < self._parallel
        tokens = sum(len(each.tokens) for each in (*self.running, sequence))
        return not self.running or tokens <= self._batch

    def _share_step(self) -> list[Work]:
        """Split the step evenly; what the short sequences leave goes to the long ones."""
        if not self._causal:
            return [self._work(sequence, sequence.pending) for sequence in self.running]
        queue = sorted(self.running[: self._batch], key=lambda sequence: sequence.pending)
        decoding = sum(sequence.pending == 1 for sequence in queue)
        budget = self._batch
        if decoding:
            budget = min(budget, max(decoding + SHARED_STEP_TOKENS, len(queue)))
        work = []
        for index, sequence in enumerate(queue):
            work.append(self._work(sequence, min(sequence.pending, budget // (len(queue) - index))))
            budget -= len(work[-1].span.tokens)
        return work

    def _work(self, sequence: Sequence, most: int) -> Work:
        lease, start = sequence.lease, sequence.computed
        assert lease
        if sequence.every_row and not sequence.traits.embeds:
            most = min(most, _MOST_LOGIT_ROWS)
        end = self._pool.prepare(lease, start, start + most)
        span = Span(
            sequence.tokens[start:end],
            start,
            lease.pages,
            end - start if sequence.every_row else int(end == len(sequence.tokens)),
            lease.window_pages,
            lease.state,
            lease.next_state,
            sequence.traits,
        )
        return Work(sequence, span)
