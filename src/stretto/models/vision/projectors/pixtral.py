"""Pixtral, and Mistral Small, which merges its patches. The tokens that end rows are text."""

import numpy as np

from stretto.backends.ops import Activation
from stretto.models.stages.chain import Part
from stretto.models.stages.parts import Dense, Mlp, Normalized, Reordered
from stretto.models.stages.transformer import Style, blocks
from stretto.models.vision.encoder import ImageEncoder
from stretto.models.vision.patches import Cut
from stretto.models.vision.positions import axial_rope
from stretto.models.vision.source import VisionSource


def pixtral(source: VisionSource) -> ImageEncoder:
    cut, width = Cut(source.patch_size, source.merge("spatial_merge_size", 1)), source.width
    merger: list[Part] = []
    if cut.merge > 1 or source.holds("mm.patch_merger.weight"):
        epsilon = source.language.number("attention.layer_norm_rms_epsilon")
        matrix = Dense.of(source, "mm.patch_merger", width, width * cut.merge**2)
        by_channel = np.arange(width * cut.merge**2).reshape(-1, width).T.ravel()
        norm = source.norm("mm.input_norm", epsilon=epsilon)
        merger += Normalized(norm), Reordered(by_channel), matrix
    merger.append(Mlp.to_language(source, "mm.1", "mm.2", width))
    source.skip("v.token_embd.img_break")
    activation = Activation.SILU if source.has("use_silu") else Activation.GELU
    rope = axial_rope(source, 10000, alternating=True, adjacent=True)
    return ImageEncoder(source, cut, None, blocks(source, Style(activation, rope)), merger)
