"""The seeded drafting heads, named TARGET-KIND: their GGUF files, and what they must give."""

from functools import cache

import numpy as np

from support.fixtures import converted
from support.seeded import HEAD_FOLDERS

HEADS = sorted(path.name for path in HEAD_FOLDERS.iterdir())


def target(name):
    return converted(name if name.endswith("-mtp") else name.rpartition("-")[0])


def head(name):
    """None for MTP, which lies in the target's file."""
    return None if name.endswith("-mtp") else converted(name)


@cache
def expected(name):
    """The target has read all but the last of `tokens`.

    `logits` has a row for each draft step, or for each row of DFlash's block but the first.
    `vocabulary` is the target's id of each column, and `drafted` that of each row's largest.
    """
    with np.load(HEAD_FOLDERS / name / "expected.npz") as arrays:
        return dict(arrays)
