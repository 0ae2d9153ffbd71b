"""Llama checkpoints."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from stretto.core.errors import ModelError
from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.family import Family, PlannedTensor
from stretto.weights.convert.rope import rope_tensors, write_rope


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _write_parameters(checkpoint: Checkpoint, writer: gguf.GGUFWriter) -> None:
    config = checkpoint.config
    if (activation := config.get("hidden_act", "silu")) != "silu":
        raise ModelError(f"a Llama with {activation!r} activations cannot be stored in GGUF")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    writer.add_vocab_size(config["vocab_size"])
    write_rope(config, _head_size(config), writer)


def _tensors(checkpoint: Checkpoint) -> Iterator[PlannedTensor]:
    config = checkpoint.config
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    yield from rope_tensors(config, _head_size(config))
    for source, shape in checkpoint.shapes.items():
        tied = source == "lm_head.weight" and config.get("tie_word_embeddings")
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


def _with_adjacent_pairs(checkpoint: Checkpoint, name: str) -> NDArray[np.float32]:
    """Transformers rotates a head's two halves against each other; GGUF rotates neighbours."""
    rows = checkpoint.read(name)
    halves = rows.reshape(-1, 2, _head_size(checkpoint.config) // 2, *rows.shape[1:])
    return halves.swapaxes(1, 2).reshape(rows.shape)


LLAMA = Family("llama", _write_parameters, _tensors)
