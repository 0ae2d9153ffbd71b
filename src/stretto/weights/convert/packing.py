"""Weights that a checkpoint holds in few bits, with their scales in a second tensor."""

import numpy as np

from stretto.weights.convert.tensors import Array, LazyTensor, Tensors

MXFP4 = "MXFP4"


def joined_with_scales(tensors: Tensors) -> Tensors:
    """What is not recognised stays as it is."""
    joined = dict(tensors)
    for name, tensor in tensors.items():
        scales = tensors.get(other := name.removesuffix("_blocks") + "_scales")
        if scales and tensor.kind == scales.kind == "U8" and tensor.shape == (*scales.shape, 16):
            joined[name] = _mxfp4(tensor, joined.pop(other))
    return joined


def _mxfp4(blocks: LazyTensor, scales: LazyTensor) -> LazyTensor:
    """A byte holds values 2i and 2i + 1 in the checkpoint, and i and i + 16 in GGUF."""

    def read(start: int, stop: int) -> Array:
        pairs = blocks.read(start, stop)
        codes = np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], 32)
        repacked = codes[..., :16] | codes[..., 16:] << 4
        whole = np.concatenate([scales.read(start, stop)[..., None], repacked], -1)
        return whole.reshape(*pairs.shape[:-2], -1)

    return LazyTensor((*scales.shape[:-1], 32 * scales.shape[-1]), read, MXFP4)
