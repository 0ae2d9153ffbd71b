"""Indices for `Ops.columns`."""

import numpy as np

from stretto.backends.ops import Indices


def by_head(heads: int, *sizes: int) -> list[Indices]:
    """For rows in which each head has parts of these sizes: the columns of each part."""
    columns = np.arange(heads * sum(sizes)).reshape(heads, -1)
    return [part.ravel() for part in np.split(columns, np.cumsum(sizes)[:-1], axis=1)]


def joined_by_head(heads: int, *sizes: int) -> Indices:
    """The other way: for inputs with one part each, the columns that put a head's together."""
    return np.argsort(np.concatenate(by_head(heads, *sizes)))
