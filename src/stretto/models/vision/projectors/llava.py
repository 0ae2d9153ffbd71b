"""LLaVA and LLaVA-NeXT: CLIP without its last blocks, and an MLP."""

from stretto.backends.ops import Activation
from stretto.models.stages.parts import QUICK_GELU, Mlp
from stretto.models.stages.transformer import Style, blocks
from stretto.models.vision.encoder import ImageEncoder
from stretto.models.vision.patches import Cut
from stretto.models.vision.positions import FixedTable
from stretto.models.vision.source import VisionSource

_BLOCKS_OF_CLIP = 24  # LLaVA reads what enters the last


def llava(source: VisionSource) -> ImageEncoder:
    if not source.holds("v.class_embd"):
        raise source.unsupported("LLaVA's projector behind another tower than CLIP")
    cut, count = Cut.square(source, 1), _blocks_used(source)
    tower = blocks(source, Style(Activation.GELU if source.has("use_gelu") else QUICK_GELU), count)
    merger = [Mlp.to_language(source, "mm.0", "mm.2", source.width)]
    source.skip_under("v.post_ln.", *(f"v.blk.{n}." for n in range(count, _BLOCKS_OF_CLIP)))
    names = filter(source.holds, ("model.image_newline", "v.image_newline"))
    newline = next((source.floats(name, source.language.width) for name in names), None)
    return ImageEncoder(source, cut, FixedTable(source, cut.side), tower, merger, last_row=newline)


def _blocks_used(source: VisionSource) -> int:
    """Most files have dropped the last block already, though some still count it."""
    match source.file.get_list("clip.vision.feature_layer", int, []):
        case [] if source.holds(f"v.blk.{source.depth - 1}.ln1.weight"):
            return source.depth - (source.depth == _BLOCKS_OF_CLIP)
        case []:
            return source.depth - 1
        case [count] if 0 < count <= source.depth:
            return count
        case layers:
            raise source.unsupported(f"features from the layers {layers!s:.80}")
