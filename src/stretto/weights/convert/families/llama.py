"""Llama, and Mistral's models that share its layout."""

from dataclasses import replace

from stretto.weights.convert.config import ExpertsConfig, ModelConfig
from stretto.weights.convert.decoder import (
    ATTENTION,
    DENSE,
    EXPERTS,
    SILU,
    decoder_layout,
    decoder_parameters,
    expert_parameters,
    window_parameters,
)
from stretto.weights.convert.family import Family, Parameters, sizes
from stretto.weights.convert.layout import Layout, Part
from stretto.weights.convert.rope import yarn_gain, yarn_magnitude
from stretto.weights.convert.steps import Rows, adjacent_pairs


def llama_layout(parameters: Parameters) -> Layout:
    usual = parameters["embedding_length"] // parameters["attention.head_count"]
    turned = Rows(adjacent_pairs(parameters.get("attention.key_length", usual)))
    rotated = {f"self_attn.{part}_proj": Part(f"attn_{part}", turned) for part in "qk"}
    if parameters.get("expert_count"):
        return decoder_layout({**ATTENTION, **rotated}, EXPERTS)
    return decoder_layout({**ATTENTION, **rotated, **DENSE})


def _mistral(config: ModelConfig) -> Parameters:
    return decoder_parameters(config) | window_parameters(config)


def _mixtral(config: ExpertsConfig) -> Parameters:
    return _mistral(config) | expert_parameters(config)


def _ministral3(config: ModelConfig) -> Parameters:
    rope = config.rope
    parameters = _mistral(config) | {"attention.temperature_scale": rope.llama_4_scaling_beta}
    parameters["rope.scaling.original_context_length"] = config.original_context
    if rope.rope_type == "yarn":
        parameters["rope.scaling.yarn_log_multiplier"] = rope.mscale_all_dim
        implied = yarn_gain(config) / yarn_gain(config, rope.mscale_all_dim)
        parameters |= yarn_magnitude(config, implied)
    return parameters


_MISTRAL = sizes(32000, 4096, 14336, 32, 32, 131072) | {"num_key_value_heads": 8}
_MIXTRAL = {"rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_experts": 8, "num_experts_per_tok": 2}
_MINISTRAL3 = sizes(131072, 4096, 14336, 34, 32, 262144) | {
    "num_key_value_heads": 8,
    "head_dim": 128,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 1e6,
        "factor": 16,
        "original_max_position_embeddings": 16384,
        "mscale": 1,
        "mscale_all_dim": 1,
        "llama_4_scaling_beta": 0.1,
    },
}

LLAMA = Family(
    "llama",
    ModelConfig,
    decoder_parameters,
    llama_layout,
    sizes(32000, 4096, 11008, 32, 32, 2048),
    SILU,
)
MISTRAL = replace(LLAMA, parameters=_mistral, defaults=_MISTRAL | {"sliding_window": 4096})
MISTRAL3 = replace(MISTRAL, architecture="mistral3")
MINISTRAL3 = replace(MISTRAL3, parameters=_ministral3, defaults=_MINISTRAL3)
MIXTRAL = Family("llama", ExpertsConfig, _mixtral, llama_layout, _MISTRAL | _MIXTRAL, SILU)
