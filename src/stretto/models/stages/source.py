"""An encoder's view of its file, and of the language model that it must fit."""

import math

import numpy as np

from stretto.backends.ops import Norm
from stretto.core.errors import ModelError
from stretto.models.source import Source
from stretto.weights.model_file import ModelFile


class EncoderSource(Source):
    prefix: str  # of its tensors
    section: str  # of its keys

    def __init__(self, file: ModelFile, language: Source) -> None:
        super().__init__(file)
        self.language = language

    @property
    def width(self) -> int:
        width = self.count(f"{self.section}.embedding_length")
        if width != self.extent(f"{self.prefix}.blk.0.ln1.weight", -1):
            raise self.file.corrupt(f"{self.family}.{self.section}.embedding_length is {width}")
        return width

    @property
    def head_size(self) -> int:
        if self.width % (heads := self.count(f"{self.section}.attention.head_count")):
            raise self.file.corrupt(f"a width of {self.width} cannot have {heads} heads")
        return self.width // heads

    @property
    def depth(self) -> int:
        return self.count(f"{self.section}.block_count")

    @property
    def epsilon(self) -> float:
        return self.number(f"{self.section}.attention.layer_norm_epsilon")

    def norm(self, name: str, size: int = 0, epsilon: float = 0.0) -> Norm:
        """LayerNorm if it has a bias, or else RMSNorm."""
        size = size or self.width
        weight = self.floats(f"{name}.weight", size)
        bias = self.optional_floats(f"{name}.bias", size)
        return Norm(weight, epsilon or self.epsilon, bias, centered=bias is not None)

    def plain_norm(self, size: int) -> Norm:
        return Norm(np.ones(size, np.float32), self.epsilon)

    def scalar(self, name: str, default: float) -> float:
        value = self.floats(name, 1).item() if self.holds(name) else default
        if math.isnan(value):
            raise self.file.corrupt(f"tensor {name} is not a number")
        return float(value)

    def output_width(self, name: str, axis: int = -2) -> int:
        """The language model's width, once that last matrix is known to give it."""
        if (width := self.extent(f"{name}.weight", axis)) != self.language.width:
            raise self.misfit(f"its embeddings are {width} wide, not {self.language.width}")
        return width

    def misfit(self, reason: str) -> ModelError:
        return ModelError(
            f"{self.file.path} does not fit {self.language.file.path}: {reason}; "
            "use the mmproj file that was made for this model"
        )
