"""Phi-3 and Phi-4, whose fused matrices stay fused."""

from pydantic import field_validator

from stretto.weights.convert.config import ModelConfig, RopeConfig
from stretto.weights.convert.decoder import SILU, decoder_layout, decoder_parameters
from stretto.weights.convert.family import Family, Parameters, sizes
from stretto.weights.convert.layout import Layout


class _Config(ModelConfig):
    @field_validator("rope")
    @classmethod
    def _with_newer_name(cls, rope: RopeConfig) -> RopeConfig:
        early = rope.rope_type in ("su", "yarn")
        return rope.model_copy(update={"rope_type": "longrope"}) if early else rope


def _parameters(config: _Config) -> Parameters:
    return decoder_parameters(config, partial_rope=True) | {
        "rope.scaling.original_context_length": config.original_context,
        "attention.sliding_window": config.sliding_window,
    }


def _layout(_: Parameters) -> Layout:
    return decoder_layout(
        {
            "self_attn.qkv_proj": "attn_qkv",
            "self_attn.o_proj": "attn_output",
            "mlp.gate_up_proj": "ffn_up",
            "mlp.down_proj": "ffn_down",
        }
    )


_DEFAULTS = sizes(32064, 3072, 8192, 32, 32, 4096)
_DEFAULTS |= {"original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5}

PHI3 = Family("phi3", _Config, _parameters, _layout, _DEFAULTS, SILU)
