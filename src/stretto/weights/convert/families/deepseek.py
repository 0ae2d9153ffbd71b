"""DeepSeek-V2 and V3: latent attention, and experts that may be chosen by group."""

from gguf import ExpertGatingFuncType
from pydantic import PositiveFloat

from stretto.weights.convert.config import Amount, Count, ExpertsConfig
from stretto.weights.convert.decoder import (
    DENSE,
    EXPERTS,
    SILU,
    decoder_layout,
    decoder_parameters,
    expert_parameters,
)
from stretto.weights.convert.family import Family, Parameters, sizes
from stretto.weights.convert.layout import Layout, Names, Part
from stretto.weights.convert.rope import yarn_magnitude
from stretto.weights.convert.steps import Groups, Rows, Transposed, adjacent_pairs

# Our own key. It tells an adapter's conversion that the checkpoint rotated halves.
_REORDERED = "rope.reordered"


class RoutingConfig(ExpertsConfig):
    first_k_dense_replace: Amount = 0
    n_shared_experts: Amount = 0
    routed_scaling_factor: PositiveFloat = 1.0
    n_group: Count = 1
    topk_group: Count = 1


def routing_parameters(config: RoutingConfig) -> Parameters:
    return expert_parameters(config) | {
        "leading_dense_block_count": config.first_k_dense_replace,
        "expert_shared_count": config.n_shared_experts,
        "expert_gating_func": int(ExpertGatingFuncType.SIGMOID),
        "expert_group_count": config.n_group,
        "expert_group_used_count": config.topk_group,
        "expert_weights_scale": config.routed_scaling_factor,
        "expert_weights_norm": config.norm_topk_prob,
    }


class _Config(RoutingConfig):
    q_lora_rank: Count | None = None
    kv_lora_rank: Count = 512
    qk_nope_head_dim: Count = 128
    qk_rope_head_dim: Count = 64
    v_head_dim: Count = 128
    rope_interleave: bool = True
    topk_method: str = "greedy"

    @property
    def rotary_size(self) -> int:
        return self.qk_rope_head_dim


def _v3(config: _Config) -> Parameters:
    parameters = decoder_parameters(config) | routing_parameters(config)
    parameters |= {
        "attention.head_count_kv": 1,
        "attention.q_lora_rank": config.q_lora_rank or 0,
        "attention.kv_lora_rank": config.kv_lora_rank,
        "attention.key_length": config.kv_lora_rank + config.qk_rope_head_dim,
        "attention.value_length": config.kv_lora_rank,
        "attention.key_length_mla": config.qk_nope_head_dim + config.qk_rope_head_dim,
        "attention.value_length_mla": config.v_head_dim,
        _REORDERED: None if config.rope_interleave else True,
    }
    if config.rope.rope_type != "default" and config.rope.mscale_all_dim:
        parameters["rope.scaling.yarn_log_multiplier"] = 0.1 * config.rope.mscale_all_dim
        if config.rope.rope_type == "yarn":  # its gain is now in the scale of the scores
            parameters |= yarn_magnitude(config, implied=1) | {"rope.scaling.attn_factor": None}
    return parameters


def _v2(config: _Config) -> Parameters:
    parameters = _v3(config) | {"expert_gating_func": int(ExpertGatingFuncType.SOFTMAX)}
    if config.topk_method == "greedy":
        parameters |= {"expert_group_count": 1, "expert_group_used_count": 1}
    return parameters


def _layout(parameters: Parameters) -> Layout:
    turned, rank = parameters["rope.dimension_count"], parameters["attention.kv_lora_rank"]
    size = parameters["attention.key_length"]
    expansion: tuple[Part, ...] = (Part("attn_kv_b"),)
    if "attention.key_length_mla" in parameters:  # older files, which an adapter may meet, lack it
        size, heads = parameters["attention.key_length_mla"], parameters["attention.head_count"]
        expansion = (
            Part("attn_k_b", Groups(heads), Rows(lambda r: r[: size - turned]), Transposed()),
            Part("attn_v_b", Groups(heads), Rows(lambda r: r[size - turned :])),
        )

    def rotated(name: str, head_size: int) -> Part:
        reordered = parameters.get(_REORDERED)
        return Part(name, Rows(adjacent_pairs(head_size, turned))) if reordered else Part(name)

    keys: Names = {
        "self_attn.kv_a_proj_with_mqa": rotated("attn_kv_a_mqa", rank + turned),
        "self_attn.kv_a_layernorm": "attn_kv_a_norm",
        "self_attn.kv_b_proj": expansion,
        "self_attn.o_proj": "attn_output",
    }
    queries: Names = {
        "self_attn.q_proj": rotated("attn_q", size),
        "self_attn.q_a_proj": "attn_q_a",
        "self_attn.q_a_layernorm": "attn_q_a_norm",
        "self_attn.q_b_proj": rotated("attn_q_b", size),
    }
    return decoder_layout(keys, {**queries, **DENSE, **EXPERTS}, predicts_further=True)


_V2 = sizes(102400, 4096, 11008, 32, 32, 2048) | {
    "q_lora_rank": 1536,
    "num_experts": 64,
    "n_shared_experts": 2,
    "moe_intermediate_size": 1407,
}
_V3 = sizes(129280, 7168, 18432, 61, 128, 4096) | {
    "q_lora_rank": 1536,
    "num_experts": 256,
    "num_experts_per_tok": 8,
    "n_shared_experts": 1,
    "moe_intermediate_size": 2048,
    "first_k_dense_replace": 3,
    "routed_scaling_factor": 2.5,
    "n_group": 8,
    "topk_group": 4,
    "norm_topk_prob": True,
    "num_nextn_predict_layers": 1,
}
_V2_ASSUMED = {
    **SILU,
    "scoring_func": ("softmax",),
    "topk_method": ("greedy", "group_limited_greedy"),
    "norm_topk_prob": (False,),  # DeepSeek's code and transformers disagree on what it does
}
_V3_ASSUMED = {**SILU, "scoring_func": ("sigmoid",), "topk_method": ("noaux_tc",)}

DEEPSEEK_V2 = Family("deepseek2", _Config, _v2, _layout, _V2, _V2_ASSUMED)
DEEPSEEK_V3 = Family("deepseek2", _Config, _v3, _layout, _V3, _V3_ASSUMED)
