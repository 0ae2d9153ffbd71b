"""SmolVLM and Idefics3: SigLIP, a pixel shuffle and one matrix."""

from stretto.backends.ops import Activation
from stretto.models.stages.chain import Part
from stretto.models.stages.parts import Dense, Normalized
from stretto.models.stages.transformer import Style, blocks
from stretto.models.vision.encoder import ImageEncoder
from stretto.models.vision.patches import Cut
from stretto.models.vision.positions import FixedTable
from stretto.models.vision.source import VisionSource


def idefics3(source: VisionSource) -> ImageEncoder:
    cut = Cut.square(source, source.merge("projector.scale_factor"))
    shape = source.output_width("mm.model.fc"), source.width * cut.merge**2
    merger: list[Part] = [
        Normalized(source.norm("v.post_ln")),
        Dense.of(source, "mm.model.fc", *shape),
    ]
    tower = blocks(source, Style(Activation.GELU_TANH))
    return ImageEncoder(source, cut, FixedTable(source, cut.side), tower, merger)
