"""Gemma 3, on SigLIP, and Gemma 4, on tiles of any shape. Both pool their patches."""

import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from stretto.backends.ops import Activation, Linear
from stretto.models.projection import Projection
from stretto.models.stages.chain import Part
from stretto.models.stages.parts import Dense, Gain, Normalized, Pooled, Reordered
from stretto.models.stages.transformer import Style, blocks
from stretto.models.vision.encoder import ImageEncoder
from stretto.models.vision.patches import Cut
from stretto.models.vision.positions import COLUMN, ROW, AxisTables, FixedTable, axial_rope
from stretto.models.vision.source import VisionSource
from stretto.weights.model_file import Tensor

_PROJECTION = "mm.input_projection"


class _Transposed(Tensor):
    """For a matrix that the file holds by inputs. It is read when a back end wants it."""

    def __init__(self, stored: Tensor) -> None:
        self.name, self.size, self._stored = stored.name, stored.size, stored
        self.format, self.shape = GGMLQuantizationType.F32, stored.shape[::-1]

    @property
    def data(self) -> NDArray[np.uint8]:
        return np.ascontiguousarray(self._stored.to_floats().T).view(np.uint8)[None]

    def release(self) -> None:
        self._stored.release()


def gemma3(source: VisionSource) -> ImageEncoder:
    cut = Cut.square(source, source.merge("projector.scale_factor", 4))
    shape = source.width, source.output_width(_PROJECTION, axis=-1)
    merger: list[Part] = [
        Normalized(source.norm("v.post_ln")),
        Pooled(cut.merge**2, source.width),
        Normalized(source.norm("mm.soft_emb_norm")),
        Dense(Projection(Linear(_Transposed(source.tensor(f"{_PROJECTION}.weight", *shape))))),
    ]
    tower = blocks(source, Style(Activation.GELU_TANH))
    return ImageEncoder(source, cut, FixedTable(source, cut.side), tower, merger)


def gemma4(source: VisionSource) -> ImageEncoder:
    width, size, table = source.width, source.head_size, AxisTables(source)
    cut = Cut(source.patch_size, source.merge("projector.scale_factor", 3), longest=table.length)
    rope = axial_rope(source, 100, (COLUMN, ROW))
    # Each axis turns its own half of a head. Swapping the middle quarters makes that one RoPE.
    swapped = Reordered(np.arange(width).reshape(-1, 2, 2, size // 4).swapaxes(1, 2).ravel())
    value_norm = Normalized(source.plain_norm(size))
    style = Style(Activation.GELU_TANH, rope, (swapped,), (value_norm,), scale=1.0)
    merger: list[Part] = [Pooled(cut.merge**2, width, width**0.5)]
    if source.holds("v.std_scale"):
        merger.append(Gain(source, "v.std_scale", offset="v.std_bias"))
    matrix = Dense.of(source, _PROJECTION, source.output_width(_PROJECTION), width)
    merger += Normalized(source.plain_norm(width)), matrix
    return ImageEncoder(source, cut, table, blocks(source, style), merger, centered=True)
