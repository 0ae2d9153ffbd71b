"""Voxtral Realtime, with its encoder in the same file, as neither half is of use alone."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AliasPath, Field, PositiveFloat

from stretto.core.fields import Fields
from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.config import Count, ModelConfig, RopeConfig, UnsupportedError
from stretto.weights.convert.decoder import (
    ATTENTION,
    DENSE,
    SILU,
    decoder_layout,
    decoder_parameters,
)
from stretto.weights.convert.family import Family, Parameters, sizes
from stretto.weights.convert.files import TEKKEN
from stretto.weights.convert.layout import Layout, Names, Part
from stretto.weights.convert.steps import OfNoMatrix
from stretto.weights.convert.tensors import LazyTensor, Tensors
from stretto.weights.convert.text_files import JsonFile, read_json

_FRAME_MS = 10
# These names also keep the encoder from being skipped, as other models' towers are.
_RENAMES = (
    (r"^(model\.)?audio_tower\.", "encoder."),
    (r"^(model\.)?multi_modal_projector\.", "projector."),
)
_ENCODER_BLOCK: Names = {
    **ATTENTION,
    **DENSE,
    "self_attn_layer_norm": "attn_norm",
    "final_layer_norm": "ffn_norm",
}


class _Encoder(Fields):
    hidden_size: Count = 1280
    num_hidden_layers: Annotated[int, Field(gt=0, lt=2**12)] = 32
    num_attention_heads: Count = 32
    head_dim: Count = 64
    num_mel_bins: Count = 128
    sliding_window: Count = 750
    rms_norm_eps: PositiveFloat = 1e-5
    hidden_act: Literal["silu"] = "silu"
    rope_theta: PositiveFloat = 10000.0
    rope_parameters: RopeConfig = Field(default_factory=lambda: RopeConfig.parse({}))


class _Config(ModelConfig):
    audio_config: _Encoder = _Encoder()
    downsample_factor: Count = 4
    audio_length_per_tok: Count = 8
    default_num_delay_tokens: Count = 6


class _Streaming(JsonFile):
    """What tekken.json says of sound."""

    rate: Literal[16000] = Field(16000, validation_alias="sampling_rate")
    hop: Literal[160] = Field(
        160, validation_alias=AliasPath("audio_encoding_config", "hop_length")
    )
    window: Literal[400] = Field(
        400, validation_alias=AliasPath("audio_encoding_config", "window_size")
    )
    transcription_delay_ms: PositiveFloat | None = None
    streaming_n_left_pad_tokens: Count = 32


class _Features(JsonFile):
    loudest: PositiveFloat = Field(
        1.5, validation_alias=AliasPath("feature_extractor", "global_log_mel_max")
    )


class _Unfolded(OfNoMatrix):
    """A convolution, as a matrix for the inputs of its taps side by side."""

    def of_tensor(self, tensor: LazyTensor) -> LazyTensor:
        outputs, inputs, taps = tensor.shape
        return tensor.changed(
            lambda slab: slab.swapaxes(1, 2).reshape(len(slab), -1), outputs, taps * inputs
        )


def _parameters(config: _Config) -> Parameters:
    encoder, rope = config.audio_config, config.audio_config.rope_parameters
    if config.audio_length_per_tok != 2 * config.downsample_factor:
        raise UnsupportedError(f"audio_length_per_tok = {config.audio_length_per_tok}")
    if rope.rope_type != "default":
        raise UnsupportedError(f"the RoPE scaling {rope.rope_type!r:.80} in its encoder")
    return decoder_parameters(config) | {
        "attention.sliding_window": config.sliding_window or config.max_position_embeddings,
        "audio.block_count": encoder.num_hidden_layers,
        "audio.embedding_length": encoder.hidden_size,
        "audio.attention.head_count": encoder.num_attention_heads,
        "audio.attention.key_length": encoder.head_dim,
        "audio.attention.sliding_window": encoder.sliding_window,
        "audio.attention.layer_norm_rms_epsilon": encoder.rms_norm_eps,
        "audio.rope.freq_base": rope.rope_theta or encoder.rope_theta,
        "audio.num_mel_bins": encoder.num_mel_bins,
        "audio.stack_factor": config.downsample_factor,
        "audio.delay_tokens": config.default_num_delay_tokens,
    }


def _layout(parameters: Parameters) -> Layout:
    outside: dict[str, str | Part] = {"encoder.norm": "a.output_norm"}
    for number in 1, 2:
        convolution = f"encoder.embedder.conv{number}"
        outside[f"{convolution}.weight"] = Part(f"a.conv{number}.weight", _Unfolded())
        outside[f"{convolution}.bias"] = f"a.conv{number}.bias"
        outside[f"projector.linear_{number}"] = f"a.projector{number}"
    for block in range(parameters["audio.block_count"]):
        for theirs, ours in _ENCODER_BLOCK.items():
            outside[f"encoder.layers.{block}.{theirs}"] = f"a.blk.{block}.{ours}"
    time = {"ada_rms_norm.linear1": "time_down", "ada_rms_norm.linear2": "time_up"}
    layout = decoder_layout({**ATTENTION, **DENSE, **time}, outside=outside)
    return replace(layout, renames=(*_RENAMES, *layout.renames))


def _add_processing(checkpoint: Checkpoint, parameters: Parameters, tensors: Tensors) -> None:
    path = checkpoint.folder / TEKKEN
    streaming = _Streaming.of(path, read_json(path, required=False).get("audio") or {})
    if delay := streaming.transcription_delay_ms:
        position_ms = 2 * parameters["audio.stack_factor"] * _FRAME_MS
        parameters["audio.delay_tokens"] = max(round(delay / position_ms), 1)
    parameters["audio.left_pad_tokens"] = streaming.streaming_n_left_pad_tokens
    features = _Features.read(checkpoint.folder / "processor_config.json", required=False)
    parameters["audio.log_mel_max"] = features.loudest


VOXTRAL_REALTIME = Family(
    "voxtral_realtime",
    _Config,
    _parameters,
    _layout,
    sizes(131072, 3072, 9216, 26, 32, 131072)
    | {"num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-5, "rope_theta": 1e6}
    | {"sliding_window": 8192, "tie_word_embeddings": True},
    {**SILU, "projector_hidden_act": ("gelu",)},
    amend=_add_processing,
)
