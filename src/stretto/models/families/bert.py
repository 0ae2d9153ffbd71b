"""Encoders with a norm after each residual: BERT and XLM-RoBERTa, and nomic-bert with RoPE."""

from stretto.backends.ops import Activation, Lookup, Ops, Rope, Rows
from stretto.models.blocks.attention import Attention, head_size
from stretto.models.blocks.feed_forward import FeedForward
from stretto.models.blocks.norms import layer_norm
from stretto.models.blocks.rope import load_rope, no_rope
from stretto.models.blocks.vocabulary import Embeddings
from stretto.models.source import Source


class _Block:
    def __init__(self, source: Source, block: int, rope: Rope, *, nomic: bool) -> None:
        self._attention = Attention(source, block, rope, causal=False)
        activation = Activation.SILU if nomic else Activation.GELU
        self._feed_forward = FeedForward(source, block, activation, gated=nomic)
        names = "attn_output_norm", "layer_output_norm"
        self._norms = [layer_norm(source, f"blk.{block}.{name}") for name in names]

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        x = self._attention.output(ops, self._attention(ops, x), onto=x)
        x = ops.normalize(x, self._norms[0])
        return ops.normalize(self._feed_forward(ops, x, onto=x), self._norms[1])


class Bert:
    def __init__(self, source: Source) -> None:
        size, nomic = head_size(source), source.family == "nomic-bert"
        self._embeddings, self._norm = Embeddings(source), layer_norm(source, "token_embd_norm")
        self._tables = {}
        if source.holds(name := "token_types.weight"):
            self._tables[Lookup.SEGMENT] = source.tensor(
                name, source.extent(name, -2), source.width
            )
        if not nomic:
            shape = source.trained_context, source.width
            self._tables[Lookup.POSITION] = source.tensor("position_embd.weight", *shape)
        rope = load_rope(source, size, adjacent=False) if nomic else no_rope(size)
        self._blocks = [_Block(source, block, rope, nomic=nomic) for block in source.blocks]

    def forward(self, ops: Ops[Rows]) -> Rows:
        x = self._embeddings(ops)
        for lookup, table in self._tables.items():
            x = ops.add(x, ops.embed(table, lookup))
        x = ops.normalize(x, self._norm)
        for index, block in enumerate(self._blocks):
            x = ops.steer(block(ops, x), index)
        return ops.predicting_rows(ops.output_rows(x))
