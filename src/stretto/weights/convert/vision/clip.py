"""The projectors on CLIP and SigLIP, whose blocks have the same names: Idefics3, Gemma 3, LLaVA."""

import math
from dataclasses import replace

from stretto.weights.convert.config import UnsupportedError
from stretto.weights.convert.family import Parameters
from stretto.weights.convert.layout import Layout, Names, Part
from stretto.weights.convert.steps import PLUS_ONE
from stretto.weights.convert.vision.config import VisionConfig
from stretto.weights.convert.vision.projector import TANH, Projector, tower, tower_layout

_BLOCK: Names = {
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in ("q", "k", "v", "out")},
    "layer_norm1": "ln1",
    "layer_norm2": "ln2",
    "mlp.fc1": "ffn_up",
    "mlp.fc2": "ffn_down",
}
_EMBEDDINGS: Names = {
    "embeddings.patch_embedding": "v.patch_embd",
    "embeddings.position_embedding": "v.position_embd",
}
_SIGLIP: Names = {**_EMBEDDINGS, "post_layernorm": "v.post_ln"}
_UNUSED = r"head\.|embeddings\.position_ids$"


def _idefics3(config: VisionConfig) -> Parameters:
    return {"vision.projector.scale_factor": config.scale_factor}


def _idefics3_layout(_: VisionConfig) -> Layout:
    return tower_layout({**_SIGLIP, "mm.modality_projection.proj": "mm.model.fc"}, _BLOCK)


def _gemma3(config: VisionConfig) -> Parameters:
    patches, tokens = config.image_size // config.patch_size, math.isqrt(config.mm_tokens_per_image)
    return {"vision.projector.scale_factor": patches // tokens}


def _gemma3_layout(_: VisionConfig) -> Layout:
    connector: Names = {
        "mm.mm_input_projection_weight": "mm.input_projection.weight",
        "mm.mm_soft_emb_norm": Part("mm.soft_emb_norm", PLUS_ONE),
    }
    return tower_layout({**_SIGLIP, **connector}, _BLOCK, skipped=_UNUSED)


def _blocks_used(config: VisionConfig) -> int:
    layer, stored = config.vision_feature_layer, config.num_hidden_layers
    if not 0 < (count := layer if layer >= 0 else stored + 1 + layer) <= stored:
        raise UnsupportedError(f"vision_feature_layer = {layer}")
    return count


def _llava(config: VisionConfig) -> Parameters:
    """Without `feature_layer`, llama.cpp would leave out one more block."""
    count = _blocks_used(config)
    return {
        "has_llava_projector": True,
        "vision.block_count": count,
        "vision.feature_layer": [count],
    }


def _llava_layout(config: VisionConfig) -> Layout:
    outside = {
        **_EMBEDDINGS,
        "embeddings.class_embedding": "v.class_embd",
        "pre_layrnorm": "v.pre_ln",  # so transformers spells it
        "mm.linear_1": "mm.0",
        "mm.linear_2": "mm.2",
    }
    dropped = (rf"layers\.{n}\." for n in range(_blocks_used(config), config.num_hidden_layers))
    return tower_layout(outside, _BLOCK, skipped="|".join([_UNUSED, r"post_layernorm\.", *dropped]))


def _next_layout(config: VisionConfig) -> Layout:
    layout = _llava_layout(config)
    return replace(layout, outside={**layout.outside, "mm.image_newline": "model.image_newline"})


_ONLY_TANH = {"hidden_act": (TANH,)}
_CLIP = tower(768, 3072, 12, 12, 224, 32) | {
    "hidden_act": "quick_gelu",
    "layer_norm_eps": 1e-5,
    "vision_feature_layer": -2,
}
_LLAVA = {"hidden_act": ("quick_gelu", "gelu"), "vision_feature_select_strategy": ("default",)}

IDEFICS3 = Projector(
    "idefics3", _idefics3, _idefics3_layout, tower(1152, 3072, 12, 16, 224, 32), _ONLY_TANH
)
GEMMA3 = Projector("gemma3", _gemma3, _gemma3_layout, tower(768, 3072, 12, 12, 224, 16), _ONLY_TANH)
LLAVA = Projector("mlp", _llava, _llava_layout, _CLIP, _LLAVA)
LLAVA_NEXT = replace(LLAVA, layout=_next_layout)
