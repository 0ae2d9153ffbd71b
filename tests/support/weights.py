"""Random matrices in each weight format."""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format

# Where a block keeps its half-precision scales, and sizes that make random codes weigh about 1.
_SCALES = {
    "Q8_0": (0, [1 / 74]),
    "Q4_0": (0, [1 / 5]),
    "Q4_1": (0, [1 / 5, -1.5]),
    "Q5_0": (0, [1 / 9]),
    "Q5_1": (0, [1 / 9, -1.7]),
    "IQ4_NL": (0, [1 / 68]),
    "MXFP4": (0, [1 / 6]),
    "Q2_K": (80, [1 / 14, 1 / 9]),
    "Q3_K": (108, [1 / 43]),
    "Q4_K": (0, [1 / 250, 1 / 33]),
    "Q5_K": (0, [1 / 500, 1 / 33]),
    "Q6_K": (208, [1 / 1400]),
    "IQ4_XS": (0, [1 / 1260]),
    "IQ1_S": (0, [1 / 7]),
    "IQ1_M": (48, [1 / 7]),
    "IQ2_XXS": (0, [1 / 50]),
    "IQ2_XS": (0, [1 / 50]),
    "IQ2_S": (0, [1 / 50]),
    "IQ3_XXS": (0, [1 / 145]),
    "IQ3_S": (0, [1 / 135]),
}
QUANTIZED_FORMATS = list(_SCALES)
FORMATS = ["F32", "F16", "BF16", *QUANTIZED_FORMATS]
_MADE_BY_GGUF = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "MXFP4"]


def random_weights(rng, rows, columns, format_name):
    """A matrix that roughly keeps the size of its input, as (data, format)."""
    kind, size = Format[format_name], columns**-0.5
    if format_name in _MADE_BY_GGUF:
        return gguf.quantize(rng.normal(0, size, (rows, columns)).astype(np.float32), kind), kind
    return weights_of_blocks(rng, random_blocks(rng, rows, columns, format_name), format_name, size)


def random_blocks(rng, rows, columns, format_name):
    """Bytes, as [row][block][byte]."""
    block_columns, block_bytes = gguf.GGML_QUANT_SIZES[Format[format_name]]
    return rng.integers(0, 256, (rows, columns // block_columns, block_bytes), np.uint8)


def weights_of_blocks(rng, blocks, format_name, size):
    """Any bytes are valid weights once they have finite scales, which this gives them."""
    offset, sizes = _SCALES[format_name]
    scales = rng.uniform(0.5, 1.5, (*blocks.shape[:2], 1)) * sizes * size
    if format_name == "MXFP4":
        blocks[..., :1] = 128 + np.round(np.log2(scales))
    elif format_name == "IQ1_M":  # in the top nibbles of four halves
        nibbles = scales.astype(np.float16).view(np.uint16) >> np.arange(0, 16, 4) & 15
        blocks[..., offset + 1 :: 2] = blocks[..., offset + 1 :: 2] & 15 | nibbles << 4
    else:
        blocks[..., offset : offset + 2 * len(sizes)] = scales.astype(np.float16).view(np.uint8)
    return blocks.reshape(len(blocks), -1), Format[format_name]
