"""Qwen2, and Qwen3 with or without experts."""

from stretto.weights.convert.config import Amount, ExpertsConfig, ModelConfig
from stretto.weights.convert.decoder import (
    ATTENTION,
    DENSE,
    EXPERTS,
    SILU,
    decoder_layout,
    decoder_parameters,
    expert_parameters,
    head_norms,
    window_parameters,
)
from stretto.weights.convert.families.qwen_reranker import add_ranking
from stretto.weights.convert.family import Family, Parameters, sizes
from stretto.weights.convert.layout import Layout


class WindowConfig(ModelConfig):
    use_sliding_window: bool = False
    max_window_layers: Amount = 0  # despite its name, how many come before those with a window


class _MoeConfig(WindowConfig, ExpertsConfig):
    pass


def dense_parameters(config: WindowConfig) -> Parameters:
    local = [layer >= config.max_window_layers for layer in config.layers]
    window = window_parameters(config, local) if config.use_sliding_window else {}
    return decoder_parameters(config) | window


def _moe(config: _MoeConfig) -> Parameters:
    window = window_parameters(config) if config.use_sliding_window else {}
    routing = {"expert_weights_norm": config.norm_topk_prob}
    return decoder_parameters(config) | window | expert_parameters(config) | routing


def _qwen2_layout(_: Parameters) -> Layout:
    return decoder_layout({**ATTENTION, **DENSE})


def _qwen3_layout(_: Parameters) -> Layout:
    return decoder_layout({**ATTENTION, **head_norms(), **DENSE}, outside={"score": "cls.output"})


def _moe_layout(_: Parameters) -> Layout:
    return decoder_layout({**ATTENTION, **head_norms()}, {**DENSE, **EXPERTS})


_DENSE = sizes(151936, 4096, 22016, 32, 32, 32768) | {
    "num_key_value_heads": 32,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
_MOE = sizes(151936, 2048, 6144, 24, 32, 32768) | {
    "num_key_value_heads": 4,
    "sliding_window": 4096,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
}

QWEN2 = Family("qwen2", WindowConfig, dense_parameters, _qwen2_layout, _DENSE, SILU)
QWEN3 = Family(
    "qwen3",
    WindowConfig,
    dense_parameters,
    _qwen3_layout,
    _DENSE | {"head_dim": 128},
    SILU,
    amend=add_ranking,
)
QWEN3_MOE = Family("qwen3moe", _MoeConfig, _moe, _moe_layout, _MOE, SILU)
