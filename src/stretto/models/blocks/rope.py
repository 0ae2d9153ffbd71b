"""Rotary positions, with the scalings that GGUF can describe."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from stretto.backends.ops import Floats, Rope
from stretto.models.source import Source

_LARGEST_HEAD = 4096  # only to refuse a wild size before making tables for it


def load_rope(source: Source, head_size: int, *, adjacent: bool, dimensions: int = 0) -> Rope:
    """`dimensions` is how many turn if the file does not say; by default, all."""
    base = source.number("rope.freq_base", 10000.0)
    dimensions = source.count("rope.dimension_count", dimensions or head_size)
    frequencies = _frequencies(source, head_size, dimensions, base)
    magnitude = source.number("rope.scaling.attn_factor", 1.0)
    match source.text("rope.scaling.type", "linear"):
        case "linear":
            frequencies /= _factor(source)
        case "yarn":
            mix = min(source.number("rope.scaling.yarn_ext_factor", 1.0), 1)
            kept = mix * (1 - _yarn_ramp(source, len(frequencies), base))
            frequencies *= kept + (1 - kept) / _factor(source)
            magnitude *= yarn_gain(source, 1) / yarn_gain(source, yarn_log_multiplier(source))
            magnitude = stated_yarn_magnitude(source) or magnitude
        case "none" | "longrope":
            pass
        case other:
            raise source.unsupported(f"the RoPE scaling {other[:80]!r}")

    # Llama 3's scaling and LongRoPE's two come as a divisor for each pair.
    def divided(name: str) -> Floats | None:
        divisors = source.optional_floats(f"rope_{name}.weight", len(frequencies))
        if divisors is not None and not (divisors > 1e-30).all():
            raise source.file.corrupt(f"tensor rope_{name}.weight is not positive")
        return None if divisors is None else (frequencies / divisors).astype(np.float32)

    tables = [divided("freqs"), divided("factors_short"), frequencies.astype(np.float32)]
    usual = next(table for table in tables if table is not None)
    return Rope(head_size, usual, magnitude, adjacent, divided("factors_long"))


def multimodal_rope(source: Source, head_size: int, *, interleaved: bool) -> Rope:
    """Qwen's M-RoPE: a pair turns with a token's time, row or column. In text they are equal."""
    rope, key = load_rope(source, head_size, adjacent=False), "rope.dimension_sections"
    if not (sections := source.file.get_list(f"{source.family}.{key}", int, [])):
        return rope
    pairs = np.arange(len(rope.frequencies))
    if len(sections) < 3 or not all(0 <= count <= _LARGEST_HEAD for count in sections):
        raise source.file.corrupt(f"{source.family}.{key} is {sections[:8]}")
    if interleaved:  # the axes take turns, and time gets what the others leave
        axes = np.where(pairs // 3 < np.array(sections)[pairs % 3], pairs % 3, 0)
    elif len(axes := np.repeat(range(3), sections[:3])) != len(pairs):
        raise source.file.corrupt(f"M-RoPE has sections of {sections[:3]} in {len(pairs)} pairs")
    return replace(rope, axes=axes.tolist())


def local_rope(source: Source, head_size: int) -> Rope:
    """That of windowed layers, which have a base of their own and no scaling."""
    dimensions = source.count("rope.dimension_count_swa", head_size)
    base = source.number("rope.freq_base_swa", 10000.0)
    frequencies = _frequencies(source, head_size, dimensions, base)
    return Rope(head_size, frequencies.astype(np.float32), adjacent=False)


def no_rope(head_size: int) -> Rope:
    return Rope(head_size, np.zeros(0, np.float32))


def for_queries(source: Source, rope: Rope) -> Rope:
    """Some models sharpen their queries as the position grows."""
    if not (growth := source.number("attention.temperature_scale", 0.0)):
        return rope
    period = source.count("attention.temperature_length", _original_context(source))
    return _growing(rope, growth, period)


def short_context(source: Source) -> int:
    """The longest sequence that is not stretched."""
    return _original_context(source) if source.holds("rope_factors_long.weight") else source.context


def yarn_log_multiplier(source: Source) -> float:
    return source.number("rope.scaling.yarn_log_multiplier", 0.0)


def stated_yarn_magnitude(source: Source) -> float:
    """The checkpoint's `attention_factor`, or 0.

    llama.cpp's converter puts `attn_factor` under the same key. DeepSeek-R1-0528-Qwen3 has one, the
    inverse of the usual gain, which is no magnitude: transformers and llama.cpp both ignore it.
    """
    stated = source.number("rope.scaling.yarn_attn_factor", 0.0)
    return 0.0 if math.isclose(stated * yarn_gain(source, 1), 1, rel_tol=1e-5) else stated


def yarn_gain(source: Source, strength: float) -> float:
    return 1 + 0.1 * strength * math.log(max(_factor(source), 1))


@lru_cache(4)  # so that all blocks share one table of angles
def _growing(rope: Rope, growth: float, period: int) -> Rope:
    return replace(rope, growth=growth, growth_period=period)


def _frequencies(source: Source, size: int, dimensions: int, base: float) -> NDArray[np.float64]:
    if not dimensions <= size <= _LARGEST_HEAD or dimensions % 2 or base <= 1:
        raise source.file.corrupt(f"RoPE of {dimensions} in {size} dimensions, base {base}")
    return base ** -(np.arange(0, dimensions, 2) / dimensions)


def _factor(source: Source) -> float:
    factor = source.number("rope.scaling.factor", source.number("rope.scale_linear", 0.0)) or 1.0
    if factor < 1e-6:
        raise source.file.corrupt(f"RoPE is scaled by {factor:g}")
    return factor


def _original_context(source: Source) -> int:
    return source.count("rope.scaling.original_context_length", source.trained_context)


def _yarn_ramp(source: Source, pairs: int, base: float) -> NDArray[np.float64]:
    """0 for pairs that turn often within the original context, 1 for those that hardly do."""

    def pair_that_turns(key: str, default: float) -> float:
        times = source.number(f"rope.scaling.yarn_beta_{key}", 0.0) or default
        return pairs * math.log(_original_context(source) / (2 * math.pi * times), base)

    first, last = pair_that_turns("fast", 32), pair_that_turns("slow", 1)
    if source.flag("rope.scaling.yarn_truncate", default=True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    return np.clip((np.arange(pairs) - first) / max(last - first, 0.001), 0, 1)
