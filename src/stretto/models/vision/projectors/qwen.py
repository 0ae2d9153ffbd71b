"""Qwen2-VL; Qwen2.5-VL, with windows; Qwen3-VL and Qwen3.5, with a table and perhaps DeepStack."""

from dataclasses import replace

from stretto.backends.ops import Activation
from stretto.models.stages.chain import Part
from stretto.models.stages.parts import QUICK_GELU, Mlp, Normalized
from stretto.models.stages.transformer import Style, blocks
from stretto.models.vision.encoder import ImageEncoder
from stretto.models.vision.patches import Cut
from stretto.models.vision.positions import TABLE, StretchedTable, axial_rope
from stretto.models.vision.source import VisionSource

_BASE = 10000


def qwen2(source: VisionSource) -> ImageEncoder:
    """Its oldest files name the language model's activation, and have an empty table."""
    cut, style = _cut(source), Style(QUICK_GELU, axial_rope(source, _BASE))
    source.skip(TABLE)
    return ImageEncoder(source, cut, None, blocks(source, style), _merger(source, cut))


def qwen25(source: VisionSource) -> ImageEncoder:
    cut, pixels = _cut(source), source.count("vision.window_size", 112)
    if not (window := pixels // (cut.patch * cut.merge)):
        raise source.file.corrupt(f"a window of {pixels} pixels holds no token")
    period = source.count("vision.n_wa_pattern")
    style = Style(Activation.SILU, axial_rope(source, _BASE), global_period=period)
    source.skip(TABLE)
    tower = blocks(source, style)
    return ImageEncoder(source, replace(cut, window=window), None, tower, _merger(source, cut))


def qwen3(source: VisionSource) -> ImageEncoder:
    cut = _cut(source)
    tower = blocks(source, Style(Activation.GELU_TANH, axial_rope(source, _BASE)))
    merged, taps = source.width * cut.merge**2, dict[int, list[Part]]()
    for block in range(len(tower)):
        name = f"v.deepstack.{block}"
        if source.holds(f"{name}.norm.weight"):
            mlp = Mlp.to_language(source, f"{name}.fc1", f"{name}.fc2", merged)
            taps[block] = [Normalized(source.norm(f"{name}.norm", merged)), mlp]
    return ImageEncoder(source, cut, StretchedTable(source), tower, _merger(source, cut), taps=taps)


def _cut(source: VisionSource) -> Cut:
    if not source.language.has("rope.dimension_sections"):
        raise source.misfit("it needs a language model with M-RoPE")
    return Cut(source.patch_size, source.merge("spatial_merge_size", 2), frames=2)


def _merger(source: VisionSource, cut: Cut) -> list[Part]:
    mlp = Mlp.to_language(source, "mm.0", "mm.2", source.width * cut.merge**2)
    return [Normalized(source.norm("v.post_ln")), mlp]
