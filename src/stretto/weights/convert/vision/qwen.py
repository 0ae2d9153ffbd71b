"""The encoders of Qwen2-VL, Qwen2.5-VL, Qwen3-VL and Qwen3.5."""

import math
from dataclasses import dataclass, replace

from stretto.weights.convert.config import Assumed, UnsupportedError
from stretto.weights.convert.family import Parameters
from stretto.weights.convert.layout import Layout, Names, Part
from stretto.weights.convert.steps import Choice, OfNoMatrix, Rows
from stretto.weights.convert.tensors import LazyTensor
from stretto.weights.convert.vision.config import VisionConfig
from stretto.weights.convert.vision.projector import TANH, Projector, tower, tower_layout


@dataclass(frozen=True)
class _Frame(OfNoMatrix):
    """The part of a convolution over two frames that reads one of them."""

    index: int

    def of_tensor(self, tensor: LazyTensor) -> LazyTensor:
        outputs, colors, frames, height, width = tensor.shape
        if frames != 2:
            raise ValueError(frames)
        return tensor.changed(lambda slab: slab[:, :, self.index], outputs, colors, height, width)


def _third(which: int) -> Choice:
    return lambda rows: rows.reshape(3, -1)[which]


_PATCHES: Names = {
    "patch_embed.proj.weight": (
        Part("v.patch_embd.weight", _Frame(0)),
        Part("v.patch_embd.weight.1", _Frame(1)),
    )
}
_BLOCK: Names = {"norm1": "ln1", "norm2": "ln2", "attn.proj": "attn_out"}
_OUTSIDE_2: Names = {
    **_PATCHES,
    "merger.ln_q": "v.post_ln",
    "merger.mlp.0": "mm.0",
    "merger.mlp.2": "mm.2",
}
_BLOCK_2: Names = {
    **_BLOCK,
    "attn.qkv": tuple(Part(f"attn_{part}", Rows(_third(n))) for n, part in enumerate("qkv")),
}


def _merging(config: VisionConfig) -> Parameters:
    return {"vision.spatial_merge_size": config.spatial_merge_size}


def _qwen2(config: VisionConfig) -> Parameters:
    """Its `hidden_size` is the language model's."""
    return _merging(config) | {
        "vision.embedding_length": config.embed_dim,
        "vision.feed_forward_length": int(config.embed_dim * config.mlp_ratio),
    }


def _qwen2_layout(_: VisionConfig) -> Layout:
    return tower_layout(_OUTSIDE_2, {**_BLOCK_2, "mlp.fc1": "ffn_up", "mlp.fc2": "ffn_down"})


def _qwen25(config: VisionConfig) -> Parameters:
    whole, blocks = config.fullatt_block_indexes, config.num_hidden_layers
    period = min(whole, default=blocks) + 1
    if [block for block in sorted(whole) if block < blocks] != [*range(period - 1, blocks, period)]:
        raise UnsupportedError(f"fullatt_block_indexes = {whole!s:.80}")
    windows = {"vision.n_wa_pattern": period, "vision.window_size": config.window_size}
    return _merging(config) | windows


def _qwen25_layout(_: VisionConfig) -> Layout:
    mlp = {f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")}
    return tower_layout(_OUTSIDE_2, {**_BLOCK_2, **mlp})


def _qwen3(config: VisionConfig) -> Parameters:
    deep, blocks = config.deepstack_visual_indexes, range(config.num_hidden_layers)
    if deep != [block for block in blocks if block in deep]:
        raise UnsupportedError(f"deepstack_visual_indexes = {deep!s:.80}")
    return _merging(config) | {
        "vision.image_size": math.isqrt(config.num_position_embeddings) * config.patch_size,
        "vision.is_deepstack_layers": [block in deep for block in blocks],
    }


def _qwen3_layout(config: VisionConfig) -> Layout:
    outside = {
        **_PATCHES,
        "patch_embed.proj.bias": "v.patch_embd.bias",
        "pos_embed": "v.position_embd",
        "merger.norm": "v.post_ln",
        "merger.linear_fc1": "mm.0",
        "merger.linear_fc2": "mm.2",
    }
    for index, block in enumerate(config.deepstack_visual_indexes):
        for part in "norm", "linear_fc1", "linear_fc2":
            name = f"v.deepstack.{block}.{part.removeprefix('linear_')}"
            outside[f"deepstack_merger_list.{index}.{part}"] = name
    own = {"attn.qkv": "attn_qkv", "mlp.linear_fc1": "ffn_up", "mlp.linear_fc2": "ffn_down"}
    return tower_layout(outside, {**_BLOCK, **own})


def _activated_by(activation: str) -> Assumed:
    return {"hidden_act": (activation,), "rope_theta": (10000,)}


def _qwen35_layout(config: VisionConfig) -> Layout:
    return _qwen3_layout(config.model_copy(update={"deepstack_visual_indexes": []}))


def _qwen35(config: VisionConfig) -> Parameters:
    """It has no DeepStack, whatever its config says."""
    return _qwen3(config.model_copy(update={"deepstack_visual_indexes": []}))


_TOWER_2 = tower(3584, 3420, 32, 16, 560, 14)  # llama.cpp wants an image size, and does not use it
_TOWER_3 = tower(1152, 4304, 27, 16, 768, 16) | {"deepstack_visual_indexes": [8, 16, 24]}

QWEN2 = Projector(
    "qwen2vl_merger",
    _qwen2,
    _qwen2_layout,
    _TOWER_2 | {"hidden_act": "quick_gelu"},
    _activated_by("quick_gelu"),
)
QWEN25 = Projector(
    "qwen2.5vl_merger",
    _qwen25,
    _qwen25_layout,
    _TOWER_2 | {"hidden_act": "silu"},
    _activated_by("silu"),
)
QWEN3 = Projector("qwen3vl_merger", _qwen3, _qwen3_layout, _TOWER_3, _activated_by(TANH))
QWEN35 = replace(QWEN3, parameters=_qwen35, layout=_qwen35_layout)
