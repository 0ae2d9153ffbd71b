"""Gives a waiting sequence its lease, with all that it need not compute."""

from enum import Enum, auto

from stretto.cache.pool import Pool, Prefix
from stretto.cache.shifting import Donors, Graft
from stretto.cache.tree import common_length
from stretto.core.batch import PAGE_TOKENS, Move
from stretto.engine.sequence import Hit, Sequence, Source

_WORTH_WAITING = 16  # tokens; fewer cost about as much as one more step


class Outcome(Enum):
    STARTED = auto()
    FOLLOWS = auto()  # it waits for a running sequence that is computing its prefix
    BLOCKED = auto()  # it must wait, and so must those behind it


class Admission:
    def __init__(self, pool: Pool) -> None:
        self._pool, self.donors = pool, Donors()

    def start(
        self, sequence: Sequence, running: list[Sequence], moves: list[Move] | None
    ) -> Outcome:
        """Any move that the sequence needs is added to `moves`. If that is None, it must wait."""
        sequence.lossy = False
        prefix = self._pool.find(sequence.reusable, sequence.scope)
        if _follows(sequence, prefix, running):
            return Outcome.FOLLOWS
        if sequence.source and sequence.source.beats(prefix):
            self._start_loading(sequence, sequence.source, prefix)
        else:
            self._start_computing(sequence, prefix, moves)
        return Outcome.STARTED if sequence.lease else Outcome.BLOCKED

    def _start_loading(self, sequence: Sequence, source: Source, prefix: Prefix) -> None:
        if lease := self._pool.acquire_to_fill(sequence.tokens, prefix):
            sequence.lease, sequence.in_ram = lease, prefix.cached
            sequence.transfer = source.load(self._pool, lease)

    def _start_computing(self, sequence: Sequence, exact: Prefix, moves: list[Move] | None) -> None:
        from_disk = 0 if sequence.in_ram is None else max(exact.cached - sequence.in_ram, 0)
        hit = Hit(exact.matched, exact.continuation(), from_disk)  # before the pool changes
        prefix, graft = self._with_shifting(sequence, exact)
        if not graft:
            sequence.lease = self._pool.acquire(sequence.tokens, prefix, sequence.marks)
        elif moves is not None and (lease := self._pool.acquire_to_fill(sequence.tokens, prefix)):
            move = graft.move(lease.pages, len(lease.path) * PAGE_TOKENS)
            moves.append(move._replace(stretched=sequence.traits.stretched))
            sequence.lease, lease.computed = lease, len(graft.positions)
        if sequence.lease:
            sequence.computed, sequence.source = sequence.lease.computed, None
            sequence.hit = hit._replace(shifted=sequence.computed - exact.cached)

    def _with_shifting(self, sequence: Sequence, exact: Prefix) -> tuple[Prefix, Graft | None]:
        """The prefix to go on from, and any graft that saves more, if the sequence allows one."""
        if not (sequence.least_run and exact.scope):
            return exact, None
        lossy = self._pool.find(sequence.tokens, exact.scope._replace(lossy=True))
        graft = self.donors.best(sequence.tokens, exact.scope, sequence.least_run)
        sequence.lossy = max(lossy.cached, len(graft.positions)) > exact.cached
        if not sequence.lossy:
            return exact, None
        return lossy, graft if len(graft.positions) > lossy.cached else None


def _follows(sequence: Sequence, prefix: Prefix, running: list[Sequence]) -> bool:
    """Whether to wait for a running sequence, which then takes a checkpoint where they part."""
    for other in running if prefix.scope else ():
        if other.lease and other.scope == prefix.scope:
            common = min(common_length(other.tokens, sequence.tokens), len(sequence.reusable) - 1)
            if common > other.computed and common - prefix.cached >= _WORTH_WAITING:
                other.lease.marks = sorted({common, *other.lease.marks})
                return True
    return False
