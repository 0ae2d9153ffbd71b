"""Granite, with or without experts: Llama with four multipliers."""

from pydantic import PositiveFloat

from stretto.weights.convert.config import ExpertsConfig, ModelConfig
from stretto.weights.convert.decoder import SILU, decoder_parameters, expert_parameters
from stretto.weights.convert.families.llama import LLAMA, llama_layout
from stretto.weights.convert.family import Family, Parameters


class _Config(ModelConfig):
    attention_multiplier: PositiveFloat = 1.0
    embedding_multiplier: PositiveFloat = 1.0
    residual_multiplier: PositiveFloat = 1.0
    logits_scaling: PositiveFloat = 1.0


class _MoeConfig(_Config, ExpertsConfig):
    pass


def _dense(config: _Config) -> Parameters:
    return decoder_parameters(config) | {
        "attention.scale": config.attention_multiplier,
        "embedding_scale": config.embedding_multiplier,
        "residual_scale": config.residual_multiplier,
        "logit_scale": config.logits_scaling,
    }


def _moe(config: _MoeConfig) -> Parameters:
    return _dense(config) | expert_parameters(config)


_MOE = LLAMA.defaults | {"num_experts": 8, "num_experts_per_tok": 2}

GRANITE = Family("granite", _Config, _dense, llama_layout, LLAMA.defaults, SILU)
GRANITE_MOE = Family("granitemoe", _MoeConfig, _moe, llama_layout, _MOE, SILU)
