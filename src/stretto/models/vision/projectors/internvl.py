"""InternVL: a class token, gains in each block, a pixel shuffle and an MLP."""

from stretto.backends.ops import Activation
from stretto.models.stages.chain import Part
from stretto.models.stages.parts import Mlp, Normalized
from stretto.models.stages.transformer import Style, blocks
from stretto.models.vision.encoder import ImageEncoder
from stretto.models.vision.patches import Cut
from stretto.models.vision.positions import FixedTable
from stretto.models.vision.source import VisionSource

_MERGER_EPSILON = 1e-5  # PyTorch's default, and not the tower's


def internvl(source: VisionSource) -> ImageEncoder:
    cut = Cut.square(source, source.merge("projector.scale_factor"))
    merged = source.width * cut.merge**2
    merger: list[Part] = [
        Normalized(source.norm("mm.model.mlp.0", merged, _MERGER_EPSILON)),
        Mlp.to_language(source, "mm.model.mlp.1", "mm.model.mlp.3", merged),
    ]
    if source.holds("v.post_ln.weight"):
        merger.insert(0, Normalized(source.norm("v.post_ln")))
    tower = blocks(source, Style(Activation.SILU if source.has("use_silu") else Activation.GELU))
    return ImageEncoder(source, cut, FixedTable(source, cut.side), tower, merger)
