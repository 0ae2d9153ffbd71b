"""Llama checkpoints."""

from collections.abc import Iterator
from functools import partial

import gguf
import numpy as np
from numpy.typing import NDArray

from stretto.core.errors import ModelError
from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.family import Family, PlannedTensor
from stretto.weights.convert.rope import rope_tensors, write_rope

_LAYER_PARTS = (
    *(f"{place}_layernorm" for place in ("input", "post_attention")),
    *(f"self_attn.{name}_proj" for name in "qkvo"),
    *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
)


def _write_parameters(checkpoint: Checkpoint, writer: gguf.GGUFWriter) -> None:
    config = checkpoint.config
    if (activation := config.hidden_act) != "silu":
        raise ModelError(f"a Llama with {activation!r} activations cannot be stored in GGUF")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads or config.num_attention_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    write_rope(config, writer)


def _tensors(checkpoint: Checkpoint) -> Iterator[PlannedTensor]:
    config = checkpoint.config
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    _check_layers(checkpoint)
    yield from rope_tensors(config)
    for source, shape in checkpoint.shapes.items():
        tied = source == "lm_head.weight" and config.tie_word_embeddings
        if source.endswith(".inv_freq") or (
            tied and "model.embed_tokens.weight" in checkpoint.shapes
        ):
            continue
        name = names.get_name(source, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise ModelError(f"{checkpoint.folder} has a tensor that no Llama has: {source}")
        if tied:
            name = "token_embd.weight"
        rotated = ".attn_q." in name or ".attn_k." in name
        read = partial(_with_adjacent_pairs, checkpoint) if rotated else checkpoint.read
        yield PlannedTensor(name, shape, partial(read, source))


def _check_layers(checkpoint: Checkpoint) -> None:
    for layer in range(checkpoint.config.num_hidden_layers):
        for part in _LAYER_PARTS:
            if (name := f"model.layers.{layer}.{part}.weight") not in checkpoint.shapes:
                raise ModelError(f"{checkpoint.folder} lacks {name}; download it again")


def _with_adjacent_pairs(checkpoint: Checkpoint, name: str) -> NDArray[np.float32]:
    """Transformers rotates a head's two halves against each other; GGUF rotates neighbours."""
    rows = checkpoint.read(name)
    halves = rows.reshape(-1, 2, checkpoint.config.head_size // 2, *rows.shape[1:])
    return halves.swapaxes(1, 2).reshape(rows.shape)


LLAMA = Family("llama", _write_parameters, _tensors)
