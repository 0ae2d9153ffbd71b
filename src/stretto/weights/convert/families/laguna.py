"""poolside's Laguna: gated attention, whose windowed layers have their own heads and RoPE."""

from gguf import ExpertGatingFuncType
from pydantic import PositiveFloat

from stretto.weights.convert.config import Count, ExpertsConfig, UnsupportedError
from stretto.weights.convert.decoder import (
    ATTENTION,
    DENSE,
    EXPERTS,
    SILU,
    decoder_layout,
    decoder_parameters,
    expert_parameters,
    head_norms,
)
from stretto.weights.convert.family import Family, Parameters, sizes
from stretto.weights.convert.layout import Layout
from stretto.weights.convert.rope import local_rope_parameters


class _Config(ExpertsConfig):
    num_attention_heads_per_layer: list[Count] | None = None
    mlp_layer_types: list[str] | None = None
    moe_routed_scaling_factor: PositiveFloat = 1.0


def _parameters(config: _Config) -> Parameters:
    local = config.layers_of_type("sliding_attention", [False for _ in config.layers])
    if any(local) and not config.local_rope.rope_theta:
        raise UnsupportedError("windowed layers without rope_parameters of their own")
    heads = config.num_attention_heads_per_layer or [config.num_attention_heads] * len(local)
    if len(heads) != len(local):
        raise UnsupportedError(f"{len(heads)} head counts for {len(local)} layers")
    feed_forwards = [*(config.mlp_layer_types or ["dense"]), "sparse"]
    return {
        **decoder_parameters(config, partial_rope=True),
        **local_rope_parameters(config),
        **expert_parameters(config),
        "attention.head_count": heads,
        "attention.sliding_window": config.sliding_window if any(local) else 0,
        "attention.sliding_window_pattern": local,
        "leading_dense_block_count": feed_forwards.index("sparse"),
        "expert_gating_func": int(ExpertGatingFuncType.SIGMOID),
        "expert_weights_norm": True,
        "expert_weights_scale": config.moe_routed_scaling_factor,
    }


def _layout(_: Parameters) -> Layout:
    attention = {**ATTENTION, **head_norms(), "self_attn.g_proj": "attn_gate"}
    return decoder_layout(attention, {**DENSE, **EXPERTS})


_DEFAULTS = sizes(100352, 2048, 8192, 40, 48, 131072) | {
    "num_key_value_heads": 8,
    "head_dim": 128,
    "sliding_window": 512,
    "num_experts": 256,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
    "rope_parameters": {
        "full_attention": {"rope_theta": 500000, "partial_rotary_factor": 0.5},
        "sliding_attention": {"rope_theta": 10000},
    },
}
_ASSUMED = {
    **SILU,
    "moe_apply_router_weight_on_input": (False,),
    "moe_router_logit_softcapping": (0,),
}

LAGUNA = Family("laguna", _Config, _parameters, _layout, _DEFAULTS, _ASSUMED)
