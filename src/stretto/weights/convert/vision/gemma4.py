"""Gemma 4's image encoder."""

import math

from stretto.weights.convert.family import Parameters
from stretto.weights.convert.layout import Layout, Part
from stretto.weights.convert.steps import OfNoMatrix
from stretto.weights.convert.tensors import LazyTensor
from stretto.weights.convert.vision.config import VisionConfig
from stretto.weights.convert.vision.projector import TANH, Projector, tower, tower_layout

_MATRICES = {
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    "self_attn.o_proj": "attn_out",
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}
_NORMS = {
    **{f"self_attn.{part}_norm": f"attn_{part}_norm" for part in "qk"},
    "input_layernorm": "ln1",
    "post_attention_layernorm": "attn_post_norm",
    "pre_feedforward_layernorm": "ln2",
    "post_feedforward_layernorm": "ffn_post_norm",
}


def clipping_limits(matrices: dict[str, str]) -> dict[str, str]:
    """The bounds on what enters and leaves each matrix, which its audio encoder has too."""
    return {
        f"{source}.{limit}": f"{name}.{limit}"
        for source, name in matrices.items()
        for limit in ("input_min", "input_max", "output_min", "output_max")
    }


class _AsConvolution(OfNoMatrix):
    """For a matrix whose inputs are a patch's pixels, each with its three colors."""

    def of_tensor(self, tensor: LazyTensor) -> LazyTensor:
        outputs, inputs = tensor.shape
        if inputs != 3 * (side := math.isqrt(inputs // 3)) ** 2:
            raise ValueError(inputs)
        return tensor.changed(
            lambda slab: slab.reshape(-1, side, side, 3).transpose(0, 3, 1, 2),
            outputs,
            3,
            side,
            side,
        )


def _parameters(config: VisionConfig) -> Parameters:
    return {"vision.projector.scale_factor": config.pooling_kernel_size}


def _layout(config: VisionConfig) -> Layout:
    outside: dict[str, str | Part] = {
        "patch_embedder.input_proj": Part("v.patch_embd", _AsConvolution()),
        "patch_embedder.position_embedding_table": "v.position_embd.weight",
        "mm.embedding_projection": "mm.input_projection",
    }
    if config.standardize:
        outside |= {"std_bias": "v.std_bias", "std_scale": "v.std_scale"}
    return tower_layout(outside, _MATRICES | _NORMS, clipping_limits(_MATRICES))


GEMMA4 = Projector(
    "gemma4v",
    _parameters,
    _layout,
    tower(768, 3072, 16, 12, 224, 16),
    {"hidden_act": (TANH,), "rope_theta": (100,)},
)
