"""nomic-bert, whose checkpoints may use the words of Nomic's own code or of transformers."""

from stretto.weights.convert.config import Count
from stretto.weights.convert.decoder import ATTENTION, DENSE, SILU
from stretto.weights.convert.families.bert import (
    TABLES,
    EncoderConfig,
    encoder_layout,
    encoder_parameters,
)
from stretto.weights.convert.family import Family, Parameters, sizes
from stretto.weights.convert.layout import Layout, Renames
from stretto.weights.convert.rope import rope_parameters

_RENAMES: Renames = (
    (r"^encoder\.layers\.", "layers."),
    (r"^emb_ln\.", "embeddings.LayerNorm."),
    (r"\.attn\.out_proj\.", ".self_attn.o_proj."),
    (r"\.fc11\.", ".up_proj."),
    (r"\.fc12\.", ".gate_proj."),
    (r"\.fc2\.", ".down_proj."),
    (r"\.norm1\.", ".post_attention_layernorm."),
    (r"\.norm2\.", ".post_mlp_layernorm."),
)


class _Config(EncoderConfig):
    max_trained_positions: Count = 2048  # Nomic's code stretches RoPE beyond this


def _parameters(config: _Config) -> Parameters:
    context = config.max_position_embeddings
    if config.rope.rope_type in ("default", "dynamic"):
        context = min(context, config.max_trained_positions)
    return {
        **encoder_parameters(config),
        **rope_parameters(config),
        "context_length": context,
        "attention.key_length": config.head_size,
        "attention.value_length": config.head_size,
    }


def _layout(parameters: Parameters) -> Layout:
    norms = {
        "post_attention_layernorm": "attn_output_norm",
        "post_mlp_layernorm": "layer_output_norm",
    }
    attention = {**ATTENTION, "attn.Wqkv": "attn_qkv"}
    return encoder_layout(
        parameters, Layout("layers", TABLES, {**norms, **DENSE}, attention, _RENAMES)
    )


_DEFAULTS = sizes(30528, 768, 3072, 12, 12, 2048) | {
    "rope_theta": 1000,
    "tie_word_embeddings": True,
}
_ASSUMED = {
    **SILU,
    "activation_function": ("swiglu",),
    "causal": (False,),
    "prenorm": (False,),
    "use_rms_norm": (False,),
    "moe_every_n_layers": (0,),
    "rotary_emb_fraction": (1,),
    "rotary_emb_interleaved": (False,),
    "rotary_emb_scale_base": (),
}
_SYNONYMS = {
    "n_embd": "hidden_size",
    "n_inner": "intermediate_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_positions": "max_position_embeddings",
    "layer_norm_epsilon": "layer_norm_eps",
    "rotary_emb_base": "rope_theta",
}

NOMIC_BERT = Family(
    "nomic-bert", _Config, _parameters, _layout, _DEFAULTS, _ASSUMED, _SYNONYMS, usual_type="f16"
)
