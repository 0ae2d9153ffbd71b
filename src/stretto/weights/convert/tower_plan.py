"""From the tensors of a checkpoint's image or audio encoder to GGUF's. Nothing is read yet."""

import re
from typing import Literal

from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.config import UnsupportedError
from stretto.weights.convert.layout import Layout
from stretto.weights.convert.packing import joined_with_scales
from stretto.weights.convert.plan import first_missing, rearranged
from stretto.weights.convert.tensors import FLOATS, Tensors

_PREFIXES = {"image": "v", "audio": "a"}  # of the blocks


def planned_tower(
    checkpoint: Checkpoint, own: str, layout: Layout, blocks: int, kind: Literal["image", "audio"]
) -> Tensors:
    """`own` is a pattern for the names of its tensors."""
    stored = joined_with_scales(checkpoint.tensors, checkpoint.config.fp8_tile)
    sources = {layout.renamed(name): name for name in stored if re.match(own, name)}
    if missing := first_missing([*layout.outside, *layout.required(blocks)], sources):
        raise checkpoint.lacks(f"the {kind} encoder's {missing}")
    planned: Tensors = {}
    for name, source in sources.items():
        if layout.skipped and re.match(layout.skipped, name):
            continue
        parts, block, tensor = layout.parts(name), layout.block_of(name), stored[source]
        if not parts or (block or 0) >= blocks or tensor.kind != FLOATS or not all(tensor.shape):
            raise UnsupportedError(f"the tensor {source!r:.120}")
        for part in parts:
            target = part.name if block is None else f"{_PREFIXES[kind]}.{part.name}"
            planned[target] = rearranged(checkpoint, source, tensor, part)
    return planned
