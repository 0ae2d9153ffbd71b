"""Whisper's tower, before the projectors of Qwen2-Audio, Voxtral and Ultravox."""

from stretto.weights.convert.audio.projector import TOWER, AudioConfig, AudioProjector
from stretto.weights.convert.family import Parameters
from stretto.weights.convert.layout import Layout, Names, Part
from stretto.weights.convert.steps import OfNoMatrix
from stretto.weights.convert.tensors import LazyTensor

_CONNECTOR = r"^(model\.)?multi_modal_projector\."
_LARGE = {
    "hidden_size": 1280,
    "intermediate_size": 5120,
    "num_hidden_layers": 32,
    "num_attention_heads": 20,
    "num_mel_bins": 128,
}
_ASSUMED = {"activation_function": ("gelu",), "max_source_positions": (1500,)}
_MLP = {f"mm.linear_{number}": f"mm.a.mlp.{number}" for number in (1, 2)}


class _AsColumn(OfNoMatrix):
    def of_tensor(self, tensor: LazyTensor) -> LazyTensor:
        (length,) = tensor.shape
        return tensor.changed(lambda slab: slab[:, None], length, 1)


def whisper_layout(connector: Names, tower: str = TOWER) -> Layout:
    """`tower` is a pattern for the start of its tensors' names."""
    outside: Names = {
        **{f"conv{n}.weight": f"a.conv1d.{n}.weight" for n in (1, 2)},
        **{f"conv{n}.bias": Part(f"a.conv1d.{n}.bias", _AsColumn()) for n in (1, 2)},
        "embed_positions": "a.position_embd",
        "layer_norm": "a.post_ln",
    }
    block = {
        **{f"self_attn.{part}_proj": f"attn_{part}" for part in ("q", "k", "v", "out")},
        "self_attn_layer_norm": "ln1",
        "final_layer_norm": "ln2",
        "fc1": "ffn_up",
        "fc2": "ffn_down",
    }
    return Layout("layers", {**outside, **connector}, block, {}, ((tower, ""), (_CONNECTOR, "mm.")))


def _stacked_to_fill_the_mlp(config: AudioConfig) -> Parameters:
    return {"audio.projector.stack_factor": config.hidden_width // config.hidden_size}


QWEN2_AUDIO = AudioProjector(
    "qwen2a", _CONNECTOR, whisper_layout({"mm.linear": "mm.a.fc"}), "mm.a.fc", _LARGE, _ASSUMED
)
VOXTRAL = AudioProjector(
    "voxtral",
    _CONNECTOR,
    whisper_layout(_MLP),
    "mm.a.mlp.2",
    _LARGE,
    _ASSUMED | {"projector_hidden_act": ("gelu",)},
    _stacked_to_fill_the_mlp,
)
ULTRAVOX = AudioProjector(
    "ultravox",
    _CONNECTOR,
    whisper_layout(_MLP | {"mm.ln_pre": "mm.a.norm_pre", "mm.ln_mid": "mm.a.norm_mid"}),
    "mm.a.mlp.2",
    {
        "hidden_size": 384,
        "intermediate_size": 1536,
        "num_hidden_layers": 4,
        "num_attention_heads": 6,
        "num_mel_bins": 80,
        "projector_ln_mid": False,  # as before version 0.5
    },
    _ASSUMED
    | {"projector_act": ("swiglu",), "projector_ln_mid": (True,), "audio_latency_block_size": ()},
    lambda config: {"audio.projector.stack_factor": config.stack_factor},
)
