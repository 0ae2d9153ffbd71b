"""Llama, and the models that share its wiring, such as SmolLM2."""

from stretto.backends.ops import Ops, Rope, Rows
from stretto.models.blocks import Attention, FeedForward, RmsNorm, Vocabulary, attention_head_size
from stretto.models.rope import load_rope
from stretto.models.source import Source


class _Layer:
    def __init__(self, source: Source, block: str, rope: Rope) -> None:
        self.attention_norm = RmsNorm(source, f"{block}.attn_norm")
        self.attention = Attention(source, block, rope)
        self.feed_forward_norm = RmsNorm(source, f"{block}.ffn_norm")
        self.feed_forward = FeedForward(source, block)

    def __call__(self, ops: Ops[Rows], x: Rows, *, last: bool) -> Rows:
        attended = self.attention(ops, self.attention_norm(ops, x))
        if last:  # the other rows have left their keys and values, and are needed no further
            x, attended = ops.output_rows(x), ops.output_rows(attended)
        x = ops.project_onto(x, attended, self.attention.output)
        return self.feed_forward(ops, x, self.feed_forward_norm(ops, x))


class Llama:
    def __init__(self, source: Source) -> None:
        if source.has("expert_count"):
            raise source.unsupported("a mixture of experts")
        self._vocabulary = Vocabulary(source)
        rope = load_rope(source, attention_head_size(source))
        self._layers = [
            _Layer(source, f"blk.{i}", rope) for i in range(source.count("block_count"))
        ]
        self._norm = RmsNorm(source, "output_norm")
        self.paged_layers = [layer.attention.layer for layer in self._layers]

    def forward(self, ops: Ops[Rows]) -> Rows:
        x = self._vocabulary.embed(ops)
        for layer in self._layers:
            x = layer(ops, x, last=layer is self._layers[-1])
        return self._vocabulary.logits(ops, self._norm(ops, x))
