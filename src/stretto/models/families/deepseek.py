"""DeepSeek-V2 and V3: attention whose keys and values come from one small latent vector."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from stretto.backends.ops import Ops, PagedLayer, Rope, Rows
from stretto.models.blocks.attention import head_size
from stretto.models.blocks.columns import by_head, joined_by_head
from stretto.models.blocks.decoder import Block, Decoder
from stretto.models.blocks.feed_forward import dense_or_experts
from stretto.models.blocks.norms import rms_norm
from stretto.models.blocks.rope import (
    for_queries,
    load_rope,
    no_rope,
    stated_yarn_magnitude,
    yarn_gain,
    yarn_log_multiplier,
)
from stretto.models.projection import Projection, project
from stretto.models.source import Source


class _LatentAttention:
    """Pages hold the latent vector. Each head's query is carried to it, and what it reads back.

    Old files have one matrix that cannot be used so, and their pages hold whole keys and values.
    """

    def __init__(self, source: Source, block: int, rope: Rope) -> None:
        name, width, turned = f"blk.{block}.attn", source.width, rope.head_size
        self._heads = heads = source.count("attention.head_count")
        rank = source.count("attention.kv_lora_rank")
        size = source.count("attention.key_length_mla", head_size(source))
        value_size = source.count(
            "attention.value_length_mla", source.count("attention.value_length")
        )
        if (still := size - turned) <= 0:
            raise source.file.corrupt(f"RoPE of {turned} in {size} dimensions")

        self._query_up = None
        if source.holds(f"{name}_q_a.weight"):
            narrow = source.count("attention.q_lora_rank")
            self._query = source.projection(f"{name}_q_a", narrow, width)
            self._query_norm = rms_norm(source, f"{name}_q_a_norm", narrow)
            self._query_up = source.projection(f"{name}_q_b", heads * size, narrow)
        else:
            self._query = source.projection(f"{name}_q", heads * size, width)
        self._latent = source.projection(f"{name}_kv_a_mqa", rank + turned, width).split(
            rank, turned
        )
        self._latent_norm = rms_norm(source, f"{name}_kv_a_norm", rank)
        self.output = source.projection(f"{name}_output", width, heads * value_size)
        self._query_columns = by_head(heads, still, turned)

        # Some files have both forms. Their keys describe only one.
        self._absorbed = source.has("attention.key_length_mla")
        if self._absorbed:
            source.skip(f"{name}_kv_b.weight")
            self._keys = source.projection(f"{name}_k_b", heads, rank, still)
            self._values = source.projection(f"{name}_v_b", heads, value_size, rank)
            self._layer = PagedLayer(1, rank + turned, rank, rope=rope)
        else:
            source.skip(f"{name}_k_b.weight", f"{name}_v_b.weight")
            self._keys = source.projection(f"{name}_kv_b", heads * (still + value_size), rank)
            self._layer = PagedLayer(heads, size, value_size, rope=rope)
        self._rope, self._still = rope, still
        self._growth = for_queries(source, no_rope(self._layer.key_size))
        self._scale: float = yarn_gain(source, 10 * yarn_log_multiplier(source)) ** 2 * size**-0.5

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        q, latent, k_turned = project(ops, x, self._query, *self._latent)
        if self._query_up:
            q = self._query_up(ops, ops.normalize(q, self._query_norm))
        q, q_turned = (ops.columns([q], columns) for columns in self._query_columns)
        q_turned, fresh = ops.rotate(q_turned, self._rope), self._kept(ops, latent, k_turned)
        heads, layer, turned = self._heads, self._layer, self._rope.head_size
        if self._absorbed:
            q = self._head_by_head(ops, q, self._keys)
        q = ops.columns([q, q_turned], joined_by_head(heads, layer.key_size - turned, turned))
        read = ops.attend(ops.rotate(q, self._growth), fresh, layer, self._scale)
        return self._head_by_head(ops, read, self._values) if self._absorbed else read

    def store(self, ops: Ops[Rows], x: Rows) -> None:
        ops.store(*self._kept(ops, *project(ops, x, *self._latent)), self._layer)

    def _kept(self, ops: Ops[Rows], latent: Rows, turned: Rows) -> tuple[Rows, Rows]:
        turned, latent = ops.rotate(turned, self._rope), ops.normalize(latent, self._latent_norm)
        if self._absorbed:
            return ops.columns([latent, turned], np.arange(self._layer.key_size)), latent
        return self._whole_keys_and_values(ops, self._keys(ops, latent), turned)

    def _head_by_head(self, ops: Ops[Rows], x: Rows, projection: Projection) -> Rows:
        return ops.join_heads(projection(ops, ops.split_heads(x, self._heads)), self._heads)

    def _whole_keys_and_values(self, ops: Ops[Rows], both: Rows, turned: Rows) -> tuple[Rows, Rows]:
        keys, values = by_head(self._heads, self._still, self._layer.value_size)
        shared = len(keys) + len(values) + np.arange(self._rope.head_size)
        keys = np.hstack([keys.reshape(self._heads, -1), np.tile(shared, (self._heads, 1))])
        return ops.columns([both, turned], keys.ravel()), ops.columns([both], values)


def deepseek(source: Source) -> Decoder:
    return Decoder(source, blocks(source, source.blocks))


def blocks(source: Source, numbers: Iterable[int]) -> list[Block]:
    rope = load_rope(source, source.count("rope.dimension_count"), adjacent=True)
    if yarn_log_multiplier(source):  # YaRN's gain is then in the scale of the scores
        rope = replace(rope, magnitude=stated_yarn_magnitude(source) or 1.0)
    sigmoid = source.holds(f"blk.{source.blocks[-1]}.exp_probs_b.bias")  # unless the file says
    return [
        Block(
            source,
            block,
            _LatentAttention(source, block, rope),
            dense_or_experts(source, block, sigmoid=sigmoid, normalized=False),
        )
        for block in numbers
    ]
