"""What the converter needs to know about a family."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from gguf import GGUFWriter
from numpy.typing import NDArray

from stretto.weights.convert.checkpoint import Checkpoint


class PlannedTensor(NamedTuple):
    """Read only when it is written, so that memory holds one tensor at a time."""

    name: str
    shape: tuple[int, ...]
    read: Callable[[], NDArray[np.float32]]


class Family(NamedTuple):
    architecture: str
    write_parameters: Callable[[Checkpoint, GGUFWriter], None]
    tensors: Callable[[Checkpoint], Iterator[PlannedTensor]]
