"""A checkpoint's RoPE scaling, as GGUF metadata and tables of divisors."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from gguf import GGUFWriter, RopeScalingType

from stretto.core.errors import ModelError
from stretto.weights.convert.config import ModelConfig
from stretto.weights.convert.family import PlannedTensor


def write_rope(config: ModelConfig, writer: GGUFWriter) -> None:
    rope, original, factor = config.rope, config.original_context, config.rope_factor
    writer.add_rope_freq_base(config.rope_base)
    writer.add_rope_dimension_count(config.head_size)
    match rope.rope_type:
        # Dynamic scaling acts only beyond the trained context, which is the default limit.
        case "default" | "dynamic" | "llama3":
            pass
        case "linear":
            writer.add_rope_scaling_type(RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(factor)
        case "yarn":
            writer.add_rope_scaling_type(RopeScalingType.YARN)
            writer.add_rope_scaling_factor(factor)
            writer.add_rope_scaling_orig_ctx_len(original)
            writer.add_rope_scaling_yarn_beta_fast(rope.beta_fast)
            writer.add_rope_scaling_yarn_beta_slow(rope.beta_slow)
            if rope.attention_factor:  # GGUF's multiplies the usual one
                usual = 1 + 0.1 * math.log(max(factor, 1))
                writer.add_rope_scaling_attn_factors(rope.attention_factor / usual)
        case "longrope":
            usual = math.sqrt(1 + math.log(max(factor, 1)) / math.log(original))
            writer.add_rope_scaling_orig_ctx_len(original)
            writer.add_rope_scaling_attn_factors(rope.attention_factor or usual)
        case other:
            raise ModelError(f"RoPE scaling {other!r} is not supported; use another model")


def rope_tensors(config: ModelConfig) -> Iterator[PlannedTensor]:
    rope, size, tables = config.rope, config.head_size, {}
    if rope.rope_type == "llama3":
        wavelengths = 2 * np.pi * config.rope_base ** (np.arange(0, size, 2) / size)
        turns = config.original_context / wavelengths
        low, high = rope.low_freq_factor, rope.high_freq_factor
        kept = np.clip((turns - low) / max(high - low, 1e-9), 0, 1)
        tables = {"rope_freqs": list(1 / ((1 - kept) / config.rope_factor + kept))}
    elif rope.rope_type == "longrope":
        tables = {"rope_factors_long": rope.long_factor, "rope_factors_short": rope.short_factor}
    for name, values in tables.items():
        yield PlannedTensor(f"{name}.weight", (len(values),), partial(np.array, values, np.float32))
