"""Measures how often guesses of each kind are right."""

from collections.abc import Hashable, Sequence

from stretto.draft.tree import ROOT, Evidence, Tree

_WIDER_TRIALS = 5  # what the wider estimate counts for
_LONG_MEMORY, _SHORT_MEMORY = 400, 50  # trials


class Chances:
    """One drafter's record: over all replies, or in one reply, which starts from the `wider`."""

    def __init__(self, wider: "Chances | None" = None) -> None:
        self._wider, self._memory = wider, _SHORT_MEMORY if wider else _LONG_MEMORY
        self._counts: dict[Hashable, tuple[float, float]] = {}
        self._known: dict[Evidence, float] = {}

    def of(self, evidence: Evidence) -> float:
        if (chance := self._known.get(evidence)) is None:
            hits, trials = self._counts.get(evidence.kind, (0, 0))
            expected = self._wider.of(evidence) if self._wider else evidence.prior
            chance = (hits + _WIDER_TRIALS * expected) / (trials + _WIDER_TRIALS)
            self._known[evidence] = chance
        return chance

    def learn(self, tree: Tree, written: Sequence[int]) -> None:
        """Every guess whose path has been written is scored, verified or not. So a drafter that
        costs nothing is measured without spending a row on it.
        """
        depths = {ROOT: 0}
        for index, (token, parent, evidence) in enumerate(tree):
            if (depth := depths.get(parent, len(written))) < len(written):
                self._count(evidence.kind, is_hit := token == written[depth])
                if is_hit:
                    depths[index] = depth + 1

    def _count(self, kind: Hashable, is_hit: bool) -> None:
        hits, trials = self._counts.get(kind, (0, 0))
        kept = 1 - 1 / self._memory
        self._counts[kind] = hits * kept + is_hit, trials * kept + 1
        self._known.clear()
        if self._wider:
            self._wider._count(kind, is_hit)
