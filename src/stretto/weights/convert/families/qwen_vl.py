"""The language halves of Qwen2-VL, Qwen2.5-VL and Qwen3-VL: Qwen with M-RoPE."""

from dataclasses import dataclass, replace

from pydantic import AliasPath, Field

from stretto.weights.convert.config import ExpertsConfig, ModelConfig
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
from stretto.weights.convert.families.qwen import QWEN2, QWEN3, WindowConfig, dense_parameters
from stretto.weights.convert.family import Family, Parameters, sizes
from stretto.weights.convert.layout import Layout, Names, Part
from stretto.weights.convert.rope import mrope_parameters
from stretto.weights.convert.steps import InputsFirst, Rows, half
from stretto.weights.convert.tensors import LazyTensor


class _Config(ModelConfig):
    deepstack: list[int] = Field(
        [8, 16, 24], validation_alias=AliasPath("vision_config", "deepstack_visual_indexes")
    )


class _MoeConfig(_Config, ExpertsConfig):
    pass


@dataclass(frozen=True)
class _InputsLast(InputsFirst):
    """The published checkpoints hold their experts transposed, and transformers does not."""

    inputs: int

    def of_tensor(self, tensor: LazyTensor) -> LazyTensor:
        return tensor if tensor.shape[-1] == self.inputs else super().of_tensor(tensor)


def _qwen2(config: WindowConfig) -> Parameters:
    return dense_parameters(config) | mrope_parameters(config, [16, 24, 24])


def _qwen3(config: _Config) -> Parameters:
    deepstack = {"n_deepstack_layers": len(config.deepstack)}
    return decoder_parameters(config) | mrope_parameters(config, [24, 20, 20]) | deepstack


def _moe(config: _MoeConfig) -> Parameters:
    return _qwen3(config) | expert_parameters(config)


def _moe_layout(parameters: Parameters) -> Layout:
    wide = _InputsLast(parameters["embedding_length"])
    narrow = _InputsLast(parameters["expert_feed_forward_length"])
    stacks: Names = {
        "mlp.experts.gate_up_proj": (
            Part("ffn_gate_exps", wide, Rows(half(0))),
            Part("ffn_up_exps", wide, Rows(half(1))),
        ),
        "mlp.experts.down_proj": Part("ffn_down_exps", narrow),
    }
    return decoder_layout({**ATTENTION, **head_norms()}, {**DENSE, **EXPERTS, **stacks})


_QWEN2 = sizes(152064, 8192, 29568, 80, 64, 32768) | {
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e6,
    "sliding_window": 4096,
    "max_window_layers": 80,
}
_QWEN3 = sizes(151936, 4096, 22016, 32, 32, 128000) | {
    "num_key_value_heads": 32,
    "head_dim": 128,
    "rope_theta": 5e5,
}
_MOE = sizes(151936, 2048, 5632, 24, 16, 128000) | {
    "num_key_value_heads": 16,
    "rope_theta": 5e5,
    "num_experts": 60,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 1408,
}

QWEN2_VL = replace(QWEN2, architecture="qwen2vl", parameters=_qwen2, defaults=_QWEN2)
QWEN3_VL = Family("qwen3vl", _Config, _qwen3, QWEN3.layout, _QWEN3, SILU)
QWEN3_VL_MOE = Family("qwen3vlmoe", _MoeConfig, _moe, _moe_layout, _MOE, SILU)
