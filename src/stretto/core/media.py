"""Images, videos and sounds, once they have been cut up for a model."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LONGEST_BLOCK = 2048  # tokens of an image that see one another, and so share a step


@dataclass(frozen=True)
class Tile:
    """What an encoder reads at once. Two with the same values are equal."""

    # Pixels, uint8 by frame, row, column and RGB; or a spectrogram, float32 by frame and band
    values: NDArray[Any] = field(compare=False, repr=False)
    digest: bytes = field(init=False)

    def __post_init__(self) -> None:
        digest = hashlib.sha256(repr(self.values.shape).encode())
        digest.update(np.ascontiguousarray(self.values).data)
        object.__setattr__(self, "digest", digest.digest())

    @property
    def is_sound(self) -> bool:
        return self.values.ndim == 2


class Run(NamedTuple):
    """Consecutive tokens of a prompt whose inputs are consecutive rows of a tile's encoding."""

    tile: Tile
    length: int
    first: int = 0  # of those rows
    # For M-RoPE. The rows are a grid so wide, and lie at (time, row, column) from the next text
    # position. That position then moves on by `advance`.
    columns: int = 0
    time: int = 0
    advance: int = 0
    both_ways: bool = False  # its tokens see one another


# An image, a video or a sound in a prompt. Its texts may hold control tokens.
Medium = tuple[str | Run, ...]

# A prompt's runs, in order, each with the position of its first token
Placed = tuple[tuple[int, Run], ...]


def pixel_bytes(runs: Iterable[Run]) -> int:
    """The memory that they hold. Equal tiles may still be copies."""
    return sum({id(run.tile): run.tile.values.nbytes for run in runs}.values())
