"""A checkpoint's RoPE scaling, as GGUF metadata and tables of divisors."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from gguf import GGUFWriter, RopeScalingType

from stretto.core.errors import ModelError
from stretto.weights.convert.family import PlannedTensor

Json = dict[str, Any]


def rope_parameters(config: Json) -> Json:
    """One form for the several that versions of transformers have written."""
    given = config.get("rope_parameters") or config.get("rope_scaling") or {}
    original = config.get("original_max_position_embeddings", config["max_position_embeddings"])
    return {
        "rope_type": given.get("type", "default"),
        "rope_theta": config.get("rope_theta", 10000.0),
        "original_max_position_embeddings": original,
        **{key: value for key, value in given.items() if value is not None},
    }


def write_rope(config: Json, dimensions: int, writer: GGUFWriter) -> None:
    rope = rope_parameters(config)
    original = rope["original_max_position_embeddings"]
    factor = rope.get("factor", config["max_position_embeddings"] / original)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(dimensions)
    match rope["rope_type"]:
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
            writer.add_rope_scaling_yarn_beta_fast(rope.get("beta_fast", 32.0))
            writer.add_rope_scaling_yarn_beta_slow(rope.get("beta_slow", 1.0))
            if "attention_factor" in rope:  # GGUF's multiplies the usual one
                usual = 1 + 0.1 * math.log(max(factor, 1))
                writer.add_rope_scaling_attn_factors(rope["attention_factor"] / usual)
        case "longrope":
            usual = math.sqrt(1 + math.log(max(factor, 1)) / math.log(original))
            writer.add_rope_scaling_orig_ctx_len(original)
            writer.add_rope_scaling_attn_factors(rope.get("attention_factor", usual))
        case other:
            raise ModelError(f"RoPE scaling {other!r} is not supported; use another model")


def rope_tensors(config: Json, dimensions: int) -> Iterator[PlannedTensor]:
    rope, tables = rope_parameters(config), {}
    if rope["rope_type"] == "llama3":
        wavelengths = 2 * np.pi * rope["rope_theta"] ** (np.arange(0, dimensions, 2) / dimensions)
        turns = rope["original_max_position_embeddings"] / wavelengths
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = np.clip((turns - low) / max(high - low, 1e-9), 0, 1)
        tables["rope_freqs"] = 1 / ((1 - kept) / rope["factor"] + kept)
    elif rope["rope_type"] == "longrope":
        tables = {f"rope_factors_{kind}": rope[f"{kind}_factor"] for kind in ("long", "short")}
    for name, values in tables.items():
        yield PlannedTensor(f"{name}.weight", (len(values),), partial(np.array, values, np.float32))
