"""Measures what more rows cost in a step on this machine."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

MOST_ROWS = 64  # of drafts in one step
_KNOTS = np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, MOST_ROWS])
# For each number of rows, how much of each stretch between two knots it covers
_COVERED = np.clip((np.arange(MOST_ROWS + 1)[:, None] - _KNOTS[:-1]) / np.diff(_KNOTS), 0, 1)

# Variances of logarithms: of one measurement, of the prior, and of the change in one step
_NOISE, _DOUBT, _DRIFT = 0.08**2, 0.12**2, 0.004**2
_FORGETTING = 0.0005  # towards the prior, each step: what once looked dear is tried again
_LONGEST_UNCHECKED = 48  # steps with drafts in a row
_LONGEST_UNCHANGED = 100  # steps, after which it forgets a little even with nothing to learn
_LEAST_RISE = 0.002  # more rows are never free
_FREE_ROWS = 10  # about as many take as long to multiply as the weights take to arrive


def usual_cost(rows: int, weights_read: Callable[[int], float]) -> float:
    """A hopeful guess: the longer of reading the weights and multiplying, with a soft corner."""
    return float(np.cbrt((weights_read(rows) / weights_read(1)) ** 3 + (rows / _FREE_ROWS) ** 3))


class Costs:
    """For one number of sequences: a step's time with n more rows, against that with none.

    Times drift with the context and with the machine's other work. So it learns only from the
    ratios of successive steps, by a Kalman filter over the rises of the logarithm.
    """

    def __init__(self, sequences: int, weights_read: Callable[[int], float]) -> None:
        guessed = [usual_cost(sequences + int(rows), weights_read) for rows in _KNOTS]
        self._prior: NDArray[np.float64] = np.diff(np.log(guessed))
        self._rises, self._covariance = self._prior, np.eye(len(self._prior)) * _DOUBT
        self._previous: tuple[int, int, float] | None = None  # its step, rows and seconds
        self._updated = self._checks = self._unchecked = 0
        self.plain_seconds = 0.0  # of a step without drafts, lately
        self.ratios: list[float] = self._ratios()

    @property
    def needs_plain_step(self) -> bool:
        """Steps that all have drafts tell nothing of what those cost. It asks most at first."""
        return self._unchecked >= min(3 + 2 * self._checks, _LONGEST_UNCHECKED)

    def note(self, step: int, rows: int, seconds: float) -> None:
        previous, self._previous = self._previous, (step, rows, seconds)
        self._checks += bool(self._unchecked and not rows)
        self._unchecked = self._unchecked + 1 if rows else 0
        plain = seconds / self.ratios[rows]
        self.plain_seconds += (plain - self.plain_seconds) * (0.1 if self.plain_seconds else 1)
        is_pair = previous and previous[0] == step - 1 and previous[1] != rows
        if not (is_pair or step - self._updated > _LONGEST_UNCHANGED):
            return
        elapsed, self._updated = min(step - self._updated, _LONGEST_UNCHANGED), step
        self._rises = self._rises + (self._prior - self._rises) * _FORGETTING * elapsed
        if self._covariance.trace() < _DOUBT * len(self._prior):
            self._covariance += np.eye(len(self._prior)) * _DRIFT * elapsed
        if previous and is_pair:
            self._correct(_COVERED[rows] - _COVERED[previous[1]], np.log(seconds / previous[2]))
        self.ratios = self._ratios()

    def _correct(self, between: NDArray[np.float64], measured: float) -> None:
        spread = self._covariance @ between
        variance = between @ spread + _NOISE
        bound = 2 * variance**0.5  # a step that was interrupted must not count for much
        surprise = measured - between @ self._rises
        if abs(surprise) < bound:
            self._covariance -= np.outer(spread, spread) / variance
        correction = spread * min(max(surprise, -bound), bound) / variance
        self._rises = np.maximum(self._rises + correction, _LEAST_RISE)

    def _ratios(self) -> list[float]:
        ratios: list[float] = np.exp(_COVERED @ self._rises).tolist()
        return ratios
