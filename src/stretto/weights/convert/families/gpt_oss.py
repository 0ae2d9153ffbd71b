"""gpt-oss. Its experts interleave gate and up, and are transposed unless they are in MXFP4."""

from stretto.weights.convert.config import ExpertsConfig
from stretto.weights.convert.decoder import (
    ATTENTION,
    decoder_layout,
    decoder_parameters,
    expert_parameters,
    window_parameters,
)
from stretto.weights.convert.family import Family, Parameters, sizes
from stretto.weights.convert.layout import Layout, Names, Part
from stretto.weights.convert.steps import Columns, InputsFirst, Rows, Step, every_other


def _parameters(config: ExpertsConfig) -> Parameters:
    return {
        **decoder_parameters(config),
        **window_parameters(config, config.all_but_every(2), period=2),
        **expert_parameters(config),
        "expert_feed_forward_length": config.intermediate_size,
    }


def _gate_and_up(suffix: str, along: type[Rows | Columns], *before: Step) -> tuple[Part, ...]:
    return tuple(
        Part(f"ffn_{name}_exps.{suffix}", *before, along(every_other(first)))
        for first, name in enumerate(("gate", "up"))
    )


def _layout(_: Parameters) -> Layout:
    always: Names = {
        **ATTENTION,
        "self_attn.sinks": "attn_sinks.weight",
        "mlp.gate": "ffn_gate_inp",
        "mlp.experts.gate_up_proj_bias": _gate_and_up("bias", Columns),
        "mlp.experts.down_proj_bias": "ffn_down_exps.bias",
    }
    either: Names = {
        "mlp.experts.gate_up_proj.weight": _gate_and_up("weight", Rows, InputsFirst()),
        "mlp.experts.down_proj.weight": Part("ffn_down_exps.weight", InputsFirst()),
        "mlp.experts.gate_up_proj_blocks": _gate_and_up("weight", Rows),
        "mlp.experts.down_proj_blocks": "ffn_down_exps.weight",
    }
    return decoder_layout(always, either, second_norm="post_attention_norm")


_DEFAULTS = sizes(201088, 2880, 2880, 36, 64, 131072) | {
    "num_key_value_heads": 8,
    "head_dim": 64,
    "sliding_window": 128,
    "rms_norm_eps": 1e-5,
    "num_experts": 128,
    "num_experts_per_tok": 4,
    "rope_theta": 150000,
    "rope_parameters": {
        "rope_type": "yarn",
        "factor": 32,
        "truncate": False,
        "original_max_position_embeddings": 4096,
    },
}
_ASSUMED = {"swiglu_limit": (7,), "swiglu_alpha": (1.702,)}

GPT_OSS = Family("gpt-oss", ExpertsConfig, _parameters, _layout, _DEFAULTS, _ASSUMED)
