"""A checkpoint's RoPE and its scaling, as GGUF's parameters and tables of divisors."""

import math

import numpy as np

from stretto.weights.convert.config import ModelConfig, UnsupportedError
from stretto.weights.convert.family import Parameters
from stretto.weights.convert.tensors import LazyTensor, Tensors

_NEVER_TURNS = 1e30  # as a divisor
_LARGEST_HEAD = 4096  # only to refuse a wild size before making tables for it


def rope_parameters(config: ModelConfig) -> Parameters:
    if (size := config.rotary_size) % 2 or not 0 < size <= _LARGEST_HEAD:
        raise UnsupportedError(f"RoPE in {size} dimensions")
    parameters = {f"rope.scaling.{key}": value for key, value in _scaling(config).items()}
    if config.rope.rope_type == "yarn":
        parameters |= yarn_magnitude(config, implied=yarn_gain(config))
    return parameters | {"rope.freq_base": config.rope_base, "rope.dimension_count": size}


def local_rope_parameters(config: ModelConfig, base: float = 10000.0) -> Parameters:
    """For families whose windowed layers have a RoPE of their own."""
    rope = config.local_rope
    if rope.rope_type != "default":
        raise UnsupportedError(f"the RoPE scaling {rope.rope_type!r:.80} in its windowed layers")
    return {
        "rope.freq_base_swa": rope.rope_theta or base,
        "rope.dimension_count_swa": int(config.head_size * (rope.partial_rotary_factor or 1)),
    }


def mrope_parameters(config: ModelConfig, usual: list[int]) -> Parameters:
    """How many pairs turn with time, row and column. GGUF has room for a fourth axis."""
    return {"rope.dimension_sections": [*(config.rope.mrope_section or usual), 0, 0, 0][:4]}


def yarn_gain(config: ModelConfig, strength: float = 1.0) -> float:
    return 1 + 0.1 * strength * math.log(max(config.rope_factor, 1))


def yarn_magnitude(config: ModelConfig, implied: float) -> Parameters:
    """What multiplies YaRN's sines and cosines, unless it is what the other keys imply."""
    rope, wanted = config.rope, yarn_gain(config)
    if rope.mscale and rope.mscale_all_dim:
        wanted = yarn_gain(config, rope.mscale) / yarn_gain(config, rope.mscale_all_dim)
    wanted = rope.attention_factor or wanted
    needed = not math.isclose(wanted, implied)
    return {
        "rope.scaling.yarn_attn_factor": wanted if needed or rope.attention_factor else None,
        "rope.scaling.attn_factor": wanted / implied if needed else None,  # llama.cpp reads this
    }


def _scaling(config: ModelConfig) -> Parameters:
    rope, original, factor = config.rope, config.original_context, config.rope_factor
    match rope.rope_type:
        # Dynamic scaling acts only beyond the trained context, which is the default limit.
        case "default" | "dynamic" | "llama3" | "proportional" | "mrope":
            return {}
        case "linear":
            return {"type": "linear", "factor": factor}
        case "yarn":
            return {
                "type": "yarn",
                "factor": factor,
                "original_context_length": original,
                "yarn_beta_fast": rope.beta_fast,
                "yarn_beta_slow": rope.beta_slow,
                "yarn_truncate": None if rope.truncate else False,
            }
        case "longrope":
            usual = math.sqrt(1 + math.log(max(factor, 1)) / math.log(original))
            return {
                "original_context_length": original,
                "attn_factor": rope.attention_factor or usual,
            }
    raise UnsupportedError(f"the RoPE scaling {rope.rope_type!r:.80}")


def rope_tensors(config: ModelConfig) -> Tensors:
    rope, size, tables = config.rope, config.rotary_size, {}
    if rope.rope_type == "llama3":
        wavelengths = 2 * np.pi * config.rope_base ** (np.arange(0, size, 2) / size)
        turns = config.original_context / wavelengths
        low, high = rope.low_freq_factor, rope.high_freq_factor
        kept = np.clip((turns - low) / max(high - low, 1e-9), 0, 1)
        tables = {"rope_freqs": list(1 / ((1 - kept) / config.rope_factor + kept))}
    elif rope.rope_type == "proportional":
        turning = np.arange(size // 2) < config.rotary_fraction * size // 2
        tables = {"rope_freqs": list(np.where(turning, rope.factor or 1, _NEVER_TURNS))}
    elif rope.rope_type == "longrope":
        tables = {"rope_factors_long": rope.long_factor, "rope_factors_short": rope.short_factor}
    for values in tables.values():
        if len(values) != size // 2:
            raise UnsupportedError(f"{len(values)} RoPE factors for {size // 2} pairs")
    return {f"{name}.weight": LazyTensor.of(np.array(values)) for name, values in tables.items()}
