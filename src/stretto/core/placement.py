"""Which of a model's experts are kept in memory."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Shelf(NamedTuple):
    """Of one block."""

    tensors: frozenset[str]
    hot: Sequence[int]  # stay for good
    spare: int  # slots for the latest of the others


Placement = Mapping[int, Shelf]  # by block


class Choices(NamedTuple):
    """What the routers have chosen since the start."""

    counts: dict[int, list[int]]  # by block and expert
    cold: int  # how many of them had to be read from the file
