"""Pixtral's encoder, and Mistral Small's, which merges its patches."""

from dataclasses import replace

from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.family import Parameters
from stretto.weights.convert.layout import Layout, Names, Part
from stretto.weights.convert.steps import Rows, adjacent_pairs
from stretto.weights.convert.tensors import LazyTensor, Tensors
from stretto.weights.convert.tokenizer_json import TokenizerJson
from stretto.weights.convert.vision.config import VisionConfig
from stretto.weights.convert.vision.projector import Projector, tower, tower_layout

_OUTSIDE: Names = {
    "patch_conv": "v.patch_embd",
    "ln_pre": "v.pre_ln",
    "mm.linear_1": "mm.1",
    "mm.linear_2": "mm.2",
}
_MERGER: Names = {"mm.norm": "mm.input_norm", "mm.patch_merger.merging_layer": "mm.patch_merger"}


def _layout(config: VisionConfig) -> Layout:
    turned = Rows(adjacent_pairs(config.hidden_size // config.num_attention_heads))
    block: Names = {
        **{f"attention.{part}_proj": Part(f"attn_{part}", turned) for part in "qk"},
        "attention.v_proj": "attn_v",
        "attention.o_proj": "attn_out",
        "attention_norm": "ln1",
        "ffn_norm": "ln2",
        **{f"feed_forward.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
    }
    return tower_layout(_OUTSIDE, block)


def _merging_layout(config: VisionConfig) -> Layout:
    return replace(_layout(config), outside={**_OUTSIDE, **_MERGER})


def _merging(config: VisionConfig) -> Parameters:
    return {"vision.spatial_merge_size": config.spatial_merge_size}


def _add_row_break(checkpoint: Checkpoint, tensors: Tensors) -> None:
    """llama.cpp ends an image's rows with a copy of that token's embedding."""
    added = TokenizerJson(checkpoint.folder / "tokenizer.json").added
    token = {each["content"]: each["id"] for each in added}["[IMG_BREAK]"]
    tables = [t for name, t in checkpoint.tensors.items() if name.endswith("embed_tokens.weight")]
    if not tables or token >= tables[0].shape[0]:
        raise checkpoint.lacks("the embedding of [IMG_BREAK]")
    tensors["v.token_embd.img_break"] = LazyTensor.of(tables[0].read(token, token + 1)[0])


PIXTRAL = Projector(
    "pixtral",
    lambda _: {},
    _layout,
    tower(1024, 4096, 24, 16, 1024, 16) | {"hidden_act": "gelu", "layer_norm_eps": 1e-5},
    {"hidden_act": ("gelu", "silu"), "rope_theta": (10000,), "vision_feature_layer": (-1,)},
    _add_row_break,
)
MISTRAL3 = replace(PIXTRAL, parameters=_merging, layout=_merging_layout)
