"""Qwen3.5, with or without experts, and Qwen3-Next: Gated DeltaNet, with some gated attention."""

from collections.abc import Iterable

from stretto.backends.ops import Activation, Ops, Rope, Rows
from stretto.models.blocks.attention import Attention, head_size
from stretto.models.blocks.columns import by_head
from stretto.models.blocks.decoder import Block, Decoder, Mixer
from stretto.models.blocks.delta_net import DeltaNet
from stretto.models.blocks.feed_forward import dense_or_experts
from stretto.models.blocks.rope import multimodal_rope
from stretto.models.projection import project
from stretto.models.source import Source


class _GatedAttention(Attention):
    query_parts = 2  # the query, and the gate of what it reads

    def __init__(self, source: Source, block: int, rope: Rope) -> None:
        super().__init__(source, block, rope, normed=True)
        self._columns = by_head(self.heads.queries, rope.head_size, rope.head_size)

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        both, k, v = project(ops, x, *self.inputs)
        q, gate = (ops.columns([both], columns) for columns in self._columns)
        return ops.activate(gate, Activation.SIGMOID, self.attend(ops, q, k, v))


def qwen35(source: Source) -> Decoder:
    return Decoder(source, blocks(source, source.blocks))


def blocks(source: Source, numbers: Iterable[int]) -> list[Block]:
    rope = multimodal_rope(source, head_size(source), interleaved=True)

    def mixer(block: int) -> Mixer:
        if source.holds(f"blk.{block}.ssm_a"):
            return DeltaNet(source, block, together=source.family == "qwen3next")
        return _GatedAttention(source, block, rope)

    return [
        Block(source, block, mixer(block), dense_or_experts(source, block), "post_attention_norm")
        for block in numbers
    ]
