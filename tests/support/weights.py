"""Random matrices in each weight format."""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format

FORMATS = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]

# The gguf package cannot quantize to these, so their blocks are random bytes around small
# scales: the offset of the scales, and their sizes for weights of about 1.
_RANDOM_BLOCKS = {"Q4_K": (0, [1 / 250, 1 / 33]), "Q5_K": (0, [1 / 500, 1 / 33])}
_RANDOM_BLOCKS["Q6_K"] = (208, [1 / 1400])


def random_weights(rng, rows, columns, format_name):
    """A matrix that roughly keeps the size of its input, as (data, format)."""
    kind, size = Format[format_name], columns**-0.5
    if format_name not in _RANDOM_BLOCKS:
        return gguf.quantize(rng.normal(0, size, (rows, columns)).astype(np.float32), kind), kind
    offset, scales = _RANDOM_BLOCKS[format_name]
    blocks = rng.integers(0, 256, (rows, columns // 256, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    halves = rng.uniform(0.5, 1.5, (*blocks.shape[:2], 1)) * scales * size
    blocks[..., offset : offset + 2 * len(scales)] = halves.astype(np.float16).view(np.uint8)
    return blocks.reshape(rows, -1), kind
