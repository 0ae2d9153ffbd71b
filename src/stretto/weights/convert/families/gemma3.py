"""Gemma 3, and EmbeddingGemma, which is the same with attention both ways."""

from dataclasses import replace

from pydantic import PositiveFloat

from stretto.weights.convert.config import Count, ModelConfig
from stretto.weights.convert.decoder import (
    ATTENTION,
    DENSE,
    decoder_layout,
    decoder_parameters,
    head_norms,
    window_parameters,
)
from stretto.weights.convert.family import Family, Parameters, sizes
from stretto.weights.convert.layout import Layout, Part
from stretto.weights.convert.rope import local_rope_parameters
from stretto.weights.convert.steps import PLUS_ONE


class _Config(ModelConfig):
    query_pre_attn_scalar: PositiveFloat = 256
    sliding_window_pattern: Count = 6
    rope_local_base_freq: PositiveFloat = 10000.0
    final_logit_softcapping: PositiveFloat | None = None


def _parameters(config: _Config) -> Parameters:
    return {
        **decoder_parameters(config),
        **local_rope_parameters(config, config.rope_local_base_freq),
        **window_parameters(config, config.all_but_every(config.sliding_window_pattern), period=6),
        "attention.scale": config.query_pre_attn_scalar**-0.5,
        "final_logit_softcapping": config.final_logit_softcapping,
    }


def _layout(_: Parameters) -> Layout:
    norms = {
        "pre_feedforward_layernorm": Part("ffn_norm", PLUS_ONE),
        "post_feedforward_layernorm": Part("post_ffw_norm", PLUS_ONE),
    }
    names = {**ATTENTION, **head_norms(PLUS_ONE), **DENSE, **norms}
    return decoder_layout(names, second_norm="post_attention_norm", norm_steps=(PLUS_ONE,))


_DEFAULTS = sizes(262208, 2304, 9216, 26, 8, 131072) | {
    "num_key_value_heads": 4,
    "head_dim": 256,
    "rope_theta": 1e6,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
}
_ASSUMED = {"hidden_activation": ("gelu_pytorch_tanh",), "attn_logit_softcapping": ()}

GEMMA3 = Family("gemma3", _Config, _parameters, _layout, _DEFAULTS, _ASSUMED)
EMBEDDING_GEMMA = replace(GEMMA3, architecture="gemma-embedding", usual_type="f16")
