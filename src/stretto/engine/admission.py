"""Gives a waiting sequence its lease, with all that it need not compute."""

from enum import Enum

from stretto.cache.pool import Pool, Prefix
from stretto.cache.shifting import Donors, Graft
from stretto.cache.tree import common_length
from stretto.core.batch import PAGE_TOKENS, Move
from stretto.engine.sequence import Hit, Sequence

_WORTH_WAITING = 16  # tokens; fewer cost about as much as one more step

# FOLLOWS: another is computing its prefix. BLOCKED: it must wait, and so must those behind it.
Outcome = Enum("Outcome", "STARTED FOLLOWS BLOCKED")


class Admission:
    def __init__(self, pool: Pool) -> None:
        self._pool, self.donors = pool, Donors()

    def start(
        self, sequence: Sequence, running: list[Sequence], moves: list[Move] | None
    ) -> Outcome:
        """`moves` takes the one that the sequence needs, and is None if that must wait."""
        pool, tokens, sequence.lossy = self._pool, sequence.tokens, False
        prefix = pool.find(sequence.reusable, sequence.scope)
        if _follows(sequence, prefix, running):
            return Outcome.FOLLOWS
        if sequence.source and sequence.source.beats(prefix):
            if not (lease := pool.acquire_to_fill(tokens, prefix)):
                return Outcome.BLOCKED
            sequence.lease, sequence.in_ram = lease, prefix.cached
            sequence.transfer = sequence.source.load(pool, lease)
            return Outcome.STARTED

        exact = prefix.cached
        from_disk = 0 if sequence.in_ram is None else max(exact - sequence.in_ram, 0)
        hit, graft = Hit(prefix.matched, prefix.continuation(), from_disk), None
        if sequence.least_run and prefix.scope:
            prefix, graft = self._with_shifting(sequence, prefix)
        if not graft:
            sequence.lease = pool.acquire(tokens, prefix, sequence.marks)
        elif moves is not None and (lease := pool.acquire_to_fill(tokens, prefix)):
            move = graft.move(lease.pages, len(lease.path) * PAGE_TOKENS)
            moves.append(move._replace(stretched=sequence.traits.stretched))
            sequence.lease, lease.computed = lease, len(graft.positions)
        if not sequence.lease:
            return Outcome.BLOCKED
        sequence.computed, sequence.source = sequence.lease.computed, None
        sequence.hit = hit._replace(shifted=sequence.computed - exact)
        return Outcome.STARTED

    def _with_shifting(self, sequence: Sequence, exact: Prefix) -> tuple[Prefix, Graft | None]:
        assert exact.scope
        lossy = self._pool.find(sequence.tokens, exact.scope._replace(lossy=True))
        graft = self.donors.best(sequence.tokens, exact.scope, sequence.least_run)
        sequence.lossy = max(lossy.cached, len(graft.positions)) > exact.cached
        if not sequence.lossy:
            return exact, None
        return lossy, graft if len(graft.positions) > lossy.cached else None


def _follows(sequence: Sequence, prefix: Prefix, running: list[Sequence]) -> bool:
    """If so, the leader will also take a checkpoint where the two part."""
    for other in running if prefix.scope else ():
        if other.lease and other.scope == prefix.scope:
            common = min(common_length(other.tokens, sequence.tokens), len(sequence.reusable) - 1)
            if common > other.computed and common - prefix.cached >= _WORTH_WAITING:
                other.lease.marks = sorted({common, *other.lease.marks})
                return True
    return False
