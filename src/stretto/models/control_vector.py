"""Control vectors, from llama.cpp's GGUF files."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stretto.backends.ops import Floats
from stretto.core.errors import ModelError
from stretto.models.source import Source
from stretto.weights.model_file import ModelFile


@dataclass(frozen=True, eq=False)
class ControlVector:
    path: Path
    directions: Floats  # a row for each block
    scale: float
    first: int  # the blocks that it steers
    last: int


def load_directions(path: Path, source: Source) -> Floats:
    file = ModelFile.open(path)
    directions = np.zeros((len(source.blocks), source.width), np.float32)
    if not file.tensors:
        raise file.corrupt("it has no tensors")
    for name, tensor in file.tensors.items():
        if not (block := re.fullmatch(r"direction\.([1-9][0-9]{0,8})", name)):
            raise ModelError(f"{path} is not a control vector: it has the tensor {name[:80]}")
        if tensor.shape != (source.width,) or int(block[1]) > len(directions):
            raise ModelError(
                f"{path}: tensor {name} of the shape {tensor.shape} does not fit "
                f"{len(directions)} blocks of width {source.width}; use one made for this model"
            )
        if int(block[1]) < len(directions):  # some tools also write one for a block past the last
            directions[int(block[1])] = tensor.to_floats()
    if not np.isfinite(directions).all():
        raise file.corrupt("some of its values are not numbers")
    return directions


def steering(vectors: Iterable[ControlVector]) -> bytes:
    """Their sum, as `Traits` carries it."""
    total = np.zeros(1, np.float32)
    for vector in vectors:
        blocks = np.arange(len(vector.directions))[:, None]
        within = (vector.first <= blocks) & (blocks <= vector.last)
        total = total + np.float32(vector.scale) * vector.directions * within
    return total.tobytes() if total.any() else b""
