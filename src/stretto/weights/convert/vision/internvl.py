"""InternVL's encoder, in transformers' layout."""

from stretto.weights.convert.family import Parameters
from stretto.weights.convert.layout import Layout
from stretto.weights.convert.vision.config import VisionConfig
from stretto.weights.convert.vision.projector import Projector, tower, tower_layout

_BLOCK = {
    **{f"attention.{part}_proj": f"attn_{part}" for part in "qkv"},
    "attention.projection_layer": "attn_out",
    "layernorm_before": "ln1",
    "layernorm_after": "ln2",
    "lambda_1": "ls1.weight",
    "lambda_2": "ls2.weight",
    "mlp.fc1": "ffn_up",
    "mlp.fc2": "ffn_down",
}
_NORMS = {f"attention.{part}_norm": f"attn_{part}_norm" for part in "qk"}
_OUTSIDE = {
    "embeddings.cls_token": "v.class_embd",
    "embeddings.patch_embeddings.projection": "v.patch_embd",
    "embeddings.position_embeddings": "v.position_embd.weight",
    "mm.layer_norm": "mm.model.mlp.0",
    "mm.linear_1": "mm.model.mlp.1",
    "mm.linear_2": "mm.model.mlp.3",
}


def _parameters(config: VisionConfig) -> Parameters:
    return {"vision.projector.scale_factor": round(1 / config.downsample_ratio)}


def _layout(config: VisionConfig) -> Layout:
    last_norm = {} if config.use_mean_pooling else {"layernorm": "v.post_ln"}
    return tower_layout(_OUTSIDE | last_norm, _BLOCK, _NORMS, skipped=r"embeddings\.mask_token$")


INTERNVL = Projector(
    "internvl",
    _parameters,
    _layout,
    tower(1024, 4096, 24, 16, 448, 14) | {"hidden_act": "gelu"},
    {
        "hidden_act": ("gelu", "silu"),
        "vision_feature_layer": (-1,),
        "vision_feature_select_strategy": ("default",),
    },
)
