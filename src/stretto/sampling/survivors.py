"""The tokens that are still in the running, as the chain hands them from sampler to sampler."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
Values = NDArray[np.float64]


class Survivors(NamedTuple):
    """In the order of their ids, so that a stable sort puts the lower of two equals first."""

    tokens: Ids
    logits: Values

    @classmethod
    def of(cls, row: Values, tokens: Ids | None = None) -> "Survivors":
        """These tokens of a row, or all of them."""
        return cls(_all_tokens(len(row)), row) if tokens is None else cls(tokens, row[tokens])

    @property
    def size(self) -> int:
        return len(self.tokens)

    def at(self, places: NDArray[Any]) -> "Survivors":
        places = np.sort(places)
        return Survivors(self.tokens[places], self.logits[places])

    def where(self, kept: NDArray[np.bool_]) -> "Survivors":
        if kept.all():
            return self
        places = np.flatnonzero(kept)  # several times faster than indexing by the mask
        return Survivors(self.tokens[places], self.logits[places])

    def possible(self) -> "Survivors":
        return self.where(self.logits > -math.inf)

    def ranking(self) -> Ids:
        """Places, from the likeliest token down."""
        return np.argsort(-self.logits, kind="stable")

    def find(self, tokens: Ids) -> tuple[Ids, NDArray[np.bool_]]:
        """The places of those of the tokens that survive, and which of them do."""
        places = np.minimum(self.tokens.searchsorted(tokens), self.size - 1)
        found = self.tokens[places] == tokens
        return places[found], found

    def weights(self) -> Values:
        """Probabilities, scaled so that the largest is 1."""
        weights: Values = np.exp(self.logits - self.logits.max())
        return weights

    def log_probabilities(self) -> Values:
        shifted: Values = self.logits - self.logits.max()
        return shifted - math.log(np.exp(shifted).sum())

    def probabilities(self) -> Values:
        weights = self.weights()
        return weights / float(weights.sum())

    def entropy(self) -> float:
        logs = self.log_probabilities()
        return float(-(np.exp(logs) * logs).sum())


@cache
def _all_tokens(count: int) -> Ids:
    return np.arange(count)
