"""Whisper. One file holds the decoder and, under the names of an mmproj file, the encoder."""

import re

from pydantic import Field

from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.config import Amount, Count, JsonFile, ModelConfig, UnsupportedError
from stretto.weights.convert.family import Family, Parameters, sizes
from stretto.weights.convert.files import read_json
from stretto.weights.convert.layout import Layout, Names
from stretto.weights.convert.plan import lacks
from stretto.weights.convert.tensors import Tensors

_EPSILON = 1e-5
_RENAMES = ((r"^model\.", ""),)
_MLP: Names = {"fc1": "ffn_up", "fc2": "ffn_down"}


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
        **_MLP,
    },
    renames=_RENAMES,
    skipped=r"encoder\.",
)
_ENCODER = Layout(
    "encoder.layers",
    {
        "encoder.conv1": "conv1d.1",
        "encoder.conv2": "conv1d.2",
        "encoder.embed_positions": "position_embd",
        "encoder.layer_norm": "post_ln",
    },
    {
        "self_attn_layer_norm": "ln1",
        **_attention("self_attn", "attn"),
        "final_layer_norm": "ln2",
        **_MLP,
    },
    renames=_RENAMES,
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


def _add_the_rest(checkpoint: Checkpoint, parameters: Parameters, tensors: Tensors) -> None:
    sources = {_ENCODER.renamed(name): tensor for name, tensor in checkpoint.tensors.items()}
    for name in (*_ENCODER.outside, *_ENCODER.required(parameters["audio.block_count"])):
        if f"{name}.weight" not in sources:
            raise lacks(checkpoint, name)
    for name, tensor in sources.items():
        if name.startswith("encoder."):
            if not (parts := _ENCODER.parts(name)):
                raise UnsupportedError(f"the tensor {name!r:.120}")
            is_column = re.fullmatch(r"conv1d\.\d\.bias", parts[0].name)
            column = tensor.changed(lambda slab: slab[:, None], *tensor.shape, 1)
            tensors[f"a.{parts[0].name}"] = column if is_column else tensor
    for file in "config.json", "generation_config.json":
        path = checkpoint.folder / file
        listed = _Suppression.of(path, read_json(path, required=False))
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
    _add_the_rest,
)
