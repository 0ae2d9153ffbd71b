"""Normalizations."""

import numpy as np

from stretto.backends.ops import Norm
from stretto.models.source import Source


def rms_norm(source: Source, name: str, size: int = 0) -> Norm:
    weight = source.floats(f"{name}.weight", size or source.width)
    return Norm(weight, source.number("attention.layer_norm_rms_epsilon"))


def plain_rms_norm(source: Source, size: int) -> Norm:
    return Norm(np.ones(size, np.float32), source.number("attention.layer_norm_rms_epsilon"))


def layer_norm(source: Source, name: str) -> Norm:
    weight, bias = (source.floats(f"{name}.{part}", source.width) for part in ("weight", "bias"))
    return Norm(weight, source.number("attention.layer_norm_epsilon"), bias, centered=True)
