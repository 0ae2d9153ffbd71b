"""Weights that a checkpoint holds in few bits, with their scales in a second tensor."""

import math

import numpy as np

from stretto.weights.convert.stored import FP8
from stretto.weights.convert.tensors import FLOATS, Array, LazyTensor, Tensors

MXFP4 = "MXFP4"


def joined_with_scales(tensors: Tensors, tile: tuple[int, int] | None) -> Tensors:
    """`tile` is how many rows and columns of FP8 share a scale, unless all do.

    What is not recognised stays as it is.
    """
    joined = dict(tensors)
    for name, tensor in tensors.items():
        scales = tensors.get(other := name.removesuffix("_blocks") + "_scales")
        if scales and tensor.kind == scales.kind == "U8" and tensor.shape == (*scales.shape, 16):
            joined[name] = _mxfp4(tensor, joined.pop(other))
        scales = tensors.get(other := f"{name}_scale_inv")
        if scales and (tensor.kind, scales.kind) == (FP8, FLOATS) and _fits(tensor, scales, tile):
            joined[name] = _fp8(tensor, joined.pop(other), tile or tensor.shape)
            joined.pop(name.removesuffix("weight") + "activation_scale", None)
    return joined


def _fits(matrix: LazyTensor, scales: LazyTensor, tile: tuple[int, int] | None) -> bool:
    if len(matrix.shape) != 2:
        return False
    if not tile:
        return math.prod(scales.shape) == 1
    return scales.shape == tuple(-(-n // size) for n, size in zip(matrix.shape, tile, strict=True))


def _fp8(matrix: LazyTensor, scales: LazyTensor, tile: tuple[int, ...]) -> LazyTensor:
    def read(start: int, stop: int) -> Array:
        tiles = np.ix_(np.arange(start, stop) // tile[0], np.arange(matrix.shape[1]) // tile[1])
        return np.asarray(matrix.read(start, stop) * np.atleast_2d(scales.whole())[tiles])

    return LazyTensor(matrix.shape, read)


def _mxfp4(blocks: LazyTensor, scales: LazyTensor) -> LazyTensor:
    """A byte holds values 2i and 2i + 1 in the checkpoint, and i and i + 16 in GGUF."""

    def read(start: int, stop: int) -> Array:
        pairs = blocks.read(start, stop)
        codes = np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], 32)
        repacked = codes[..., :16] | codes[..., 16:] << 4
        whole = np.concatenate([scales.read(start, stop)[..., None], repacked], -1)
        return whole.reshape(*pairs.shape[:-2], -1)

    return LazyTensor((*scales.shape[:-1], 32 * scales.shape[-1]), read, MXFP4)
