"""From the hidden states of a text's tokens to its embedding, or its score."""

import numpy as np

from stretto.backends.ops import Floats
from stretto.core.errors import ModelError
from stretto.core.settings import POOLINGS
from stretto.models import Wiring
from stretto.models.head import Head


def chosen_pooling(wiring: Wiring, asked: str) -> str:
    source, usual = wiring.source, "rank" if wiring.head.ranks else "none"
    own = source.file.get(f"{source.family}.pooling_type", int, -1)
    pooling = asked or (POOLINGS[own] if 0 <= own < len(POOLINGS) else usual)
    if pooling == "rank" and not wiring.head.ranks:
        raise ModelError(
            f"{source.file.path} is not a reranker: it has no classifier; "
            "use a reranker, or another --pooling"
        )
    return pooling


class Pooler:
    """Takes a text's rows in any chunks, and gives the same bits."""

    def __init__(self, pooling: str, head: Head, *, causal: bool) -> None:
        self._head, self._ranks, self._causal = head, pooling == "rank", causal
        # A classifier reads the token that has seen the whole text.
        self._kind = ("last" if causal else "cls") if self._ranks else pooling
        self.needs_every_row = self._kind != "last"
        self._rows: list[Floats] = []
        self._count = 0

    def add(self, rows: Floats, position: int) -> None:
        if position == 0:  # also after a preemption
            self._rows, self._count = [], 0
        self._count += len(rows)
        match self._kind:
            case "mean":  # along this axis, NumPy adds in order
                self._rows = [np.add.reduce(np.vstack([*self._rows, rows]), axis=0, keepdims=True)]
            case "cls":
                self._rows = self._rows or [rows[:1]]
            case _:
                self._rows.append(rows)

    def result(self) -> Floats:
        """One row; or without pooling, one for each token."""
        rows = np.vstack(self._rows)
        if self._kind == "none":
            return rows
        if not self._ranks:
            return self._head.embed(
                rows / np.float32(self._count) if self._kind == "mean" else rows
            )
        scores = self._head.classify(rows)
        if self._causal and scores.size > 1:  # the logits of "yes" and "no"
            scores = np.exp(scores - np.logaddexp.reduce(scores, axis=1))
        return scores
