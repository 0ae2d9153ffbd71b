"""Rotary positions, with the scalings that GGUF can describe."""

import math

import numpy as np
from numpy.typing import NDArray

from stretto.backends.ops import Rope
from stretto.models.source import Source


def load_rope(source: Source, head_size: int) -> Rope:
    dimensions = source.count("rope.dimension_count", head_size)
    base = source.number("rope.freq_base", 10000.0)
    if dimensions > head_size or dimensions % 2 or head_size % 2 or base <= 1:
        raise source.file.corrupt(f"RoPE of {dimensions} in {head_size} dimensions, base {base}")
    pairs = dimensions // 2
    frequencies = base ** -(np.arange(pairs) / pairs)
    original = source.count("rope.scaling.original_context_length", source.trained_context)
    factor = source.number("rope.scaling.factor", source.number("rope.scale_linear", 0.0)) or 1.0
    magnitude = source.number("rope.scaling.attn_factor", 1.0)

    match source.text("rope.scaling.type", "linear"):
        case "linear":
            frequencies /= factor
        case "yarn":
            slowed = _yarn_ramp(source, pairs, base, original)
            frequencies *= 1 - slowed + slowed / factor
            magnitude *= 1 + 0.1 * math.log(max(factor, 1))
        case "none" | "longrope":
            pass
        case other:
            raise source.unsupported(f"the RoPE scaling {other!r}")

    # Llama 3's scaling and LongRoPE's two come as a divisor for each pair.
    fixed, short, long = (
        source.optional(f"rope_{name}.weight", pairs)
        for name in ("freqs", "factors_short", "factors_long")
    )
    if divisors := fixed or (long if source.context > original else short):
        frequencies /= divisors.to_floats()
    return Rope(head_size, frequencies.astype(np.float32), magnitude)


def _yarn_ramp(source: Source, pairs: int, base: float, original: int) -> NDArray[np.float64]:
    """0 for pairs that turn often within the original context, 1 for those that hardly do."""

    def pair_that_turns(times: float) -> float:
        return pairs * math.log(original / (2 * math.pi * times)) / math.log(base)

    fast = source.number("rope.scaling.yarn_beta_fast", 0.0) or 32.0
    slow = source.number("rope.scaling.yarn_beta_slow", 0.0) or 1.0
    first = max(math.floor(pair_that_turns(fast)), 0)
    last = min(math.ceil(pair_that_turns(slow)), 2 * pairs - 1)
    return np.clip((np.arange(pairs) - first) / max(last - first, 0.001), 0, 1)
