"""Whisper. One file holds the decoder and, under the names of an mmproj file, the encoder."""

from pydantic import Field

from stretto.weights.convert.audio.whisper import whisper_layout
from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.config import Amount, Count, ModelConfig
from stretto.weights.convert.family import Family, Parameters, sizes
from stretto.weights.convert.layout import Layout, Names
from stretto.weights.convert.tensors import Tensors
from stretto.weights.convert.text_files import JsonFile
from stretto.weights.convert.tower_plan import planned_tower

_EPSILON = 1e-5
_ENCODER = r"^(model\.)?encoder\."


def _attention(module: str, name: str) -> Names:
    return {f"{module}.{part}_proj": f"{name}_{part}" for part in ("q", "k", "v", "out")}


_DECODER = Layout(
    "decoder.layers",
    {
        "decoder.embed_tokens": "token_embd",
        "decoder.embed_positions": "position_embd",
        "decoder.layer_norm": "output_norm",
        "proj_out": "output",
    },
    {
        "self_attn_layer_norm": "attn_norm",
        **_attention("self_attn", "attn"),
        "encoder_attn_layer_norm": "cross_attn_norm",
        **_attention("encoder_attn", "cross_attn"),
        "final_layer_norm": "ffn_norm",
        "fc1": "ffn_up",
        "fc2": "ffn_down",
    },
    renames=((r"^model\.", ""),),
    skipped=r"encoder\.",
)


class _Suppression(JsonFile):
    suppress_tokens: list[Amount] | None = None
    begin_suppress_tokens: list[Amount] | None = None


class _Config(ModelConfig):
    # In these files `num_hidden_layers` is the encoder's.
    num_hidden_layers: int = Field(4, gt=0, lt=2**12, validation_alias="decoder_layers")
    encoder_layers: int = Field(4, gt=0, lt=2**12)
    encoder_attention_heads: Count = 6
    num_mel_bins: Count = 80
    max_source_positions: Count = 1500


def _parameters(config: _Config) -> Parameters:
    return {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_source_positions + config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.layer_norm_epsilon": _EPSILON,
        "audio.block_count": config.encoder_layers,
        "audio.embedding_length": config.hidden_size,
        "audio.attention.head_count": config.encoder_attention_heads,
        "audio.attention.layer_norm_epsilon": _EPSILON,
        "audio.num_mel_bins": config.num_mel_bins,
    }


def _amend(checkpoint: Checkpoint, parameters: Parameters, tensors: Tensors) -> None:
    """Adds the encoder, and the tokens that are never to be written."""
    layout, blocks = whisper_layout({}, _ENCODER), parameters["audio.block_count"]
    tensors |= planned_tower(checkpoint, _ENCODER, layout, blocks, "audio")
    for file in "config.json", "generation_config.json":
        listed = _Suppression.read(checkpoint.folder / file, required=False)
        parameters |= {key: tokens for key, tokens in listed.model_dump().items() if tokens}


WHISPER = Family(
    "whisper",
    _Config,
    _parameters,
    lambda parameters: _DECODER,
    sizes(51865, 384, 1536, 4, 6, 448) | {"tie_word_embeddings": True},
    {"activation_function": ("gelu",), "scale_embedding": (False,)},
    {
        "d_model": "hidden_size",
        "decoder_ffn_dim": "intermediate_size",
        "decoder_attention_heads": "num_attention_heads",
        "max_target_positions": "max_position_embeddings",
    },
    _amend,
)
