"""GLM-4.5 and its successors: plain attention, with DeepSeek-V3's experts."""

from stretto.weights.convert.decoder import (
    ATTENTION,
    DENSE,
    EXPERTS,
    SILU,
    decoder_layout,
    decoder_parameters,
    head_norms,
)
from stretto.weights.convert.families.deepseek import RoutingConfig, routing_parameters
from stretto.weights.convert.family import Family, Parameters, sizes
from stretto.weights.convert.layout import Layout


def _parameters(config: RoutingConfig) -> Parameters:
    return decoder_parameters(config, partial_rope=True) | routing_parameters(config)


def _layout(_: Parameters) -> Layout:
    sometimes = {**head_norms(), **DENSE, **EXPERTS}
    return decoder_layout(
        ATTENTION, sometimes, second_norm="post_attention_norm", predicts_further=True
    )


_DEFAULTS = sizes(151552, 4096, 10944, 46, 96, 131072) | {
    "num_key_value_heads": 8,
    "partial_rotary_factor": 0.5,
    "rms_norm_eps": 1e-5,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "n_shared_experts": 1,
    "moe_intermediate_size": 1408,
    "first_k_dense_replace": 1,
    "norm_topk_prob": True,
    "num_nextn_predict_layers": 1,
}

GLM4_MOE = Family("glm4moe", RoutingConfig, _parameters, _layout, _DEFAULTS, SILU)
