"""Decides which tokens each step computes. It sees only integers."""

from bisect import bisect_left, insort
from itertools import chain, count
from operator import attrgetter
from typing import NamedTuple

from stretto.cache.pool import Pool
from stretto.core.batch import PAGE_TOKENS, Copies, Move, Span
from stretto.engine.admission import Admission, Outcome
from stretto.engine.grouping import Grouping
from stretto.engine.sequence import Sequence

# While anyone is waiting for a next token, a step reads at most this many tokens of prompts.
# That is enough for the kernels to run near full speed.
SHARED_STEP_TOKENS = 64
_MOST_LOGIT_ROWS = 64  # of one span, as each is as wide as the vocabulary

_queue_order = attrgetter("queue_order")
_pending = attrgetter("pending")


class Work(NamedTuple):
    sequence: Sequence
    span: Span


class Schedule(NamedTuple):
    work: list[Work]
    copies: Copies
    window_copies: Copies
    admitted: list[Sequence]
    moves: list[Move]  # to be made first


class Scheduler:
    """The pool must hold the longest sequence alone; then the oldest always makes progress.

    Unless attention is causal, a sequence is computed whole, and a step takes as many as fit.
    """

    def __init__(
        self,
        pool: Pool,
        parallel: int,
        batch: int,
        *,
        causal: bool = True,
        grouping: Grouping | None = None,
    ) -> None:
        self.pool, self._parallel, self._batch, self._causal = pool, parallel, batch, causal
        self._admission, self._grouping = Admission(pool), grouping
        self._round, self._arrivals = 0, count()
        self.waiting: list[Sequence] = []
        self.running: list[Sequence] = []  # oldest first
        self.preemptions = 0  # for want of pages

    def add(self, sequence: Sequence) -> None:
        """Queues it in rounds, so that a call with many sequences does not hold up the next."""
        if self._grouping:  # self-extend rewrites its pages, so they cannot be shared
            sequence.tenant = sequence.source = None
        sequence.queue_order = self._round + 1 + sequence.turn, next(self._arrivals)
        insort(self.waiting, sequence, key=_queue_order)

    def remove(self, sequence: Sequence) -> None:
        """Takes it out, running or waiting. Whatever it has computed stays cached."""
        if lease := sequence.lease:
            self.pool.release(lease)
            if lease.path and (scope := sequence.scope):
                self._admission.donors.note(scope, lease.path[-1])
            self.running.remove(sequence)
            sequence.lease, sequence.transfer, sequence.computed = None, None, 0
        else:
            del self.waiting[bisect_left(self.waiting, sequence.queue_order, key=_queue_order)]

    def preempt(self, sequence: Sequence) -> None:
        """It will go on from whatever the cache then has for its tokens and traits."""
        self.remove(sequence)
        insort(self.waiting, sequence, key=_queue_order)

    def schedule(self) -> Schedule:
        self._make_room()
        moves: list[Move] = []
        if not (self.waiting and (admitted := self._admit(moves))):
            return Schedule(self._share_step(moves), (), (), [], moves)
        leases = [sequence.lease for sequence in admitted if sequence.lease]
        copies = [lease.copy for lease in leases if lease.copy]
        window_copies = [lease.window_copy for lease in leases if lease.window_copy]
        return Schedule(self._share_step(moves), copies, window_copies, admitted, moves)

    def reserve(self, sequence: Sequence, depth: int) -> int:
        """Room for a draft after its one token of this step. Says how deep that may be."""
        lease, first = sequence.lease, sequence.computed + 1
        assert lease
        if self._grouping:
            depth = min(depth, self._grouping.room(sequence.computed) - 1)
        if sequence.view:
            depth = min(depth, sequence.view.draft_room(sequence.computed) - 1)
        if not self.pool.extend(lease, first + depth):
            depth = len(lease.pages) * PAGE_TOKENS - first
        if checkpoints := self.pool.checkpoints:
            depth = checkpoints.step_end(lease, first + depth) - first
            checkpoints.prepare(lease, first + depth)
        return depth

    def commit(self, work: Work, count: int = 0) -> None:
        """Takes the span as computed; if it has a draft, only `count` of its tokens."""
        sequence, count = work.sequence, count or len(work.span.tokens)
        assert sequence.lease
        sequence.computed += count
        self.pool.commit(sequence.lease, count)

    def _make_room(self) -> None:
        """Find a page for each new token, preempting the youngest sequences if need be."""
        for sequence in self.running.copy():
            while sequence.lease and not self.pool.extend(sequence.lease, len(sequence.tokens)):
                self.preempt(self.running[-1])
                self.preemptions += 1

    def _admit(self, moves: list[Move]) -> list[Sequence]:
        """A move may read pages that have just been evicted, so it is its step's only admission."""
        admitted, index, followers = list[Sequence](), 0, 0
        while index < len(self.waiting) and not moves:
            if not self._may_start(sequence := self.waiting[index], followers):
                break
            taken = {other.slot for other in self.running}
            if sequence.pinned and sequence.slot in taken:
                index += 1
                continue
            outcome = self._admission.start(sequence, self.running, None if admitted else moves)
            if outcome is Outcome.BLOCKED:
                break
            if outcome is Outcome.FOLLOWS:
                index, followers = index + 1, followers + 1
                continue
            if sequence.slot < 0 or sequence.slot in taken:
                slots = chain(sequence.preferred_slots, count())
                sequence.slot = next(slot for slot in slots if slot not in taken)
            self.running.append(self.waiting.pop(index))
            self._round = max(self._round, sequence.queue_order[0])
            if not sequence.transfer:  # or it is admitted again, once it has been loaded
                admitted.append(sequence)
        return admitted

    def _may_start(self, sequence: Sequence, followers: int) -> bool:
        if self._causal:
            return len(self.running) + followers < self._parallel
        tokens = sum(len(each.tokens) for each in (*self.running, sequence))
        return not self.running or tokens <= self._batch

    def _share_step(self, moves: list[Move]) -> list[Work]:
        """Split the step evenly; what the short sequences leave goes to the long ones."""
        if not self._causal:
            return [self._work(sequence, sequence.pending, moves) for sequence in self.running]
        queue = [each for each in self.running if each.is_ready][: self._batch]
        if (decoding := [*map(_pending, queue)].count(1)) == len(queue):
            return [self._work(sequence, 1, moves) for sequence in queue]
        budget = self._batch
        if decoding:
            budget = min(budget, max(decoding + SHARED_STEP_TOKENS, len(queue)))
        work = []
        for index, sequence in enumerate(sorted(queue, key=_pending)):
            share = max(budget // (len(queue) - index), 1)  # an image may have taken more
            work.append(self._work(sequence, min(sequence.pending, share), moves))
            budget -= len(work[-1].span.tokens)
        return work

    def _work(self, sequence: Sequence, most: int, moves: list[Move]) -> Work:
        """Its next span, of `most` tokens unless a mode, a checkpoint or an image ends it."""
        lease, start, lag = sequence.lease, sequence.computed, 0
        assert lease
        if sequence.every_row and not sequence.traits.embeds:
            most = min(most, _MOST_LOGIT_ROWS)
        if grouping := self._grouping:
            most, lag = min(most, grouping.room(start)), grouping.lag(start)
            moves += grouping.moves(lease.pages, start, stretched=sequence.traits.stretched)
        if view := sequence.view:
            most = min(most, view.room(start))
        end, checkpoints, media = start + most, self.pool.checkpoints, sequence.media
        if checkpoints:
            end = checkpoints.step_end(lease, end)
        if media:
            end = media.step_end(start, end)
        if feed := sequence.feed:
            end = min(end, feed.encoded.stop)
        if checkpoints:
            checkpoints.prepare(lease, end)
        span = Span(
            sequence.tokens[start:end],
            start,
            lease.pages,
            end - start if sequence.every_row else int(end == len(sequence.tokens)),
            lease.window_pages,
            lease.state,
            lease.next_state,
            sequence.traits,
            lag,
        )
        span = view.applied(span) if view else span
        span = feed.filled(span) if feed else span
        return Work(sequence, media.filled(span) if media else span)
