"""Qwen3.5, with or without experts, and Qwen3-Next: Gated DeltaNet, with some gated attention."""

import numpy as np

from stretto.weights.convert.config import Count, ExpertsConfig, ModelConfig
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
from stretto.weights.convert.layout import Layout, Names, Part
from stretto.weights.convert.rope import mrope_parameters
from stretto.weights.convert.steps import PLUS_ONE, Choice, Columns, Rows, Taps, Values
from stretto.weights.convert.tensors import Indices

_RATES = Values(lambda logarithms: -np.exp(logarithms))


class _Config(ModelConfig):
    full_attention_interval: Count = 4
    linear_conv_kernel_dim: Count = 4
    linear_key_head_dim: Count = 128
    linear_value_head_dim: Count = 128
    linear_num_key_heads: Count = 16
    linear_num_value_heads: Count = 32


class _MoeConfig(_Config, ExpertsConfig):
    pass


def _hybrid(config: _Config) -> Parameters:
    usual = config.all_but_every(config.full_attention_interval)
    recurrent = config.layers_of_type("linear_attention", usual)
    return decoder_parameters(config, partial_rope=True) | {
        "full_attention_interval": config.period_of(recurrent),
        "ssm.conv_kernel": config.linear_conv_kernel_dim,
        "ssm.state_size": config.linear_key_head_dim,
        "ssm.group_count": config.linear_num_key_heads,
        "ssm.time_step_rank": config.linear_num_value_heads,
        "ssm.inner_size": config.linear_num_value_heads * config.linear_value_head_dim,
    }


def _dense(config: _Config) -> Parameters:
    return _hybrid(config) | mrope_parameters(config, [11, 11, 10])


def _moe(config: _MoeConfig) -> Parameters:
    return _dense(config) | expert_parameters(config)


def _next(config: _MoeConfig) -> Parameters:
    routing = {"expert_weights_norm": config.norm_topk_prob}
    return _hybrid(config) | expert_parameters(config) | routing


def _layout(delta_net: Names) -> Layout:
    names = {f"linear_attn.{name}": parts for name, parts in delta_net.items()}
    names |= {
        "linear_attn.norm": "ssm_norm",
        **ATTENTION,
        **head_norms(PLUS_ONE),
        **DENSE,
        **EXPERTS,
    }
    return decoder_layout(
        {}, names, second_norm="post_attention_norm", norm_steps=(PLUS_ONE,), predicts_further=True
    )


def _qwen35_layout(parameters: Parameters) -> Layout:
    """Transformers keeps a key head's value heads together. GGUF deals them out in turn."""
    key_heads, heads = parameters["ssm.group_count"], parameters["ssm.time_step_rank"]
    keys = 2 * key_heads * parameters["ssm.state_size"]

    def dealt(values: Indices) -> Indices:
        return values.reshape(key_heads, heads // key_heads, -1).swapaxes(0, 1).ravel()

    after_keys = Rows(lambda rows: np.concatenate([rows[:keys], dealt(rows[keys:])]))
    return _layout(
        {
            "in_proj_qkv": Part("attn_qkv", after_keys),
            "in_proj_z": Part("attn_gate", Rows(dealt)),
            "in_proj_a": Part("ssm_alpha", Rows(dealt)),
            "in_proj_b": Part("ssm_beta", Rows(dealt)),
            "conv1d": Part("ssm_conv1d", Taps(), after_keys),
            "A_log": Part("ssm_a", _RATES, Rows(dealt)),
            "dt_bias": Part("ssm_dt.bias", Rows(dealt)),
            "out_proj": Part("ssm_out", Columns(dealt)),
        }
    )


def _next_layout(parameters: Parameters) -> Layout:
    """One matrix has each key head's query, key, values and gates in turn."""
    key_heads, size = parameters["ssm.group_count"], parameters["ssm.state_size"]
    values = parameters["ssm.inner_size"] // key_heads

    def gathered(which: slice) -> Choice:
        def choose(rows: Indices) -> Indices:
            by_head = rows.reshape(key_heads, 2 * (size + values))
            parts = np.split(by_head, np.cumsum([size, size, values]), axis=1)
            return np.concatenate([part.ravel() for part in parts[which]])

        return choose

    return _layout(
        {
            "in_proj_qkvz": (
                Part("attn_qkv", Rows(gathered(slice(3)))),
                Part("attn_gate", Rows(gathered(slice(3, 4)))),
            ),
            "in_proj_ba": "ssm_ba",
            "conv1d": Part("ssm_conv1d", Taps()),
            "A_log": Part("ssm_a", _RATES),
            "dt_bias": "ssm_dt.bias",
            "out_proj": "ssm_out",
        }
    )


_HEADS = {"head_dim": 256, "partial_rotary_factor": 0.25}
_EXPERTS = _HEADS | {
    "num_key_value_heads": 2,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
}
_DENSE = sizes(248320, 4096, 12288, 32, 16, 32768) | _HEADS | {"num_key_value_heads": 4}
_MOE = sizes(248320, 2048, None, 40, 16, 32768) | _EXPERTS
_MOE |= {"num_experts": 256, "num_experts_per_tok": 8}
_NEXT = sizes(151936, 2048, 5632, 48, 16, 32768) | _EXPERTS
_NEXT |= {"num_experts": 512, "num_experts_per_tok": 10, "norm_topk_prob": True}
_ASSUMED = {**SILU, "attn_output_gate": (True,)}

QWEN35 = Family("qwen35", _Config, _dense, _qwen35_layout, _DENSE, _ASSUMED)
QWEN35_MOE = Family("qwen35moe", _MoeConfig, _moe, _qwen35_layout, _MOE, _ASSUMED)
QWEN3_NEXT = Family("qwen3next", _MoeConfig, _next, _next_layout, _NEXT, _ASSUMED)
