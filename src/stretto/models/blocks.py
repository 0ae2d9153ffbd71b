"""The parts that families share. Each loads its own weights, by their names in GGUF."""

from stretto.backends.ops import Linear, Ops, PagedLayer, Rope, Rows
from stretto.models.source import Source


class RmsNorm:
    def __init__(self, source: Source, name: str) -> None:
        self._weight = source.tensor(f"{name}.weight", source.width)
        self._epsilon = source.number("attention.layer_norm_rms_epsilon")

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        return ops.rms_norm(x, self._weight, self._epsilon)


def attention_head_size(source: Source) -> int:
    return source.count(
        "attention.key_length", source.width // source.count("attention.head_count")
    )


class Attention:
    """Grouped-query attention. The caller applies `output`, once it has dropped unwanted rows."""

    def __init__(self, source: Source, block: str, rope: Rope) -> None:
        heads, size = source.count("attention.head_count"), attention_head_size(source)
        kv_heads = source.count("attention.head_count_kv", heads)
        if heads % kv_heads:
            raise source.file.corrupt(f"{heads} query heads cannot share {kv_heads} key heads")
        self.layer = PagedLayer(kv_heads, size)
        self.output = source.linear(f"{block}.attn_output", source.width, heads * size)
        self._inputs = [
            source.linear(f"{block}.attn_{name}", count * size, source.width)
            for name, count in (("q", heads), ("k", kv_heads), ("v", kv_heads))
        ]
        self._rope = rope
        self._scale: float = source.number("attention.scale", 0.0) or size**-0.5

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        q, k, v = ops.project(x, *self._inputs)
        q, k = ops.rotate(q, self._rope), ops.rotate(k, self._rope)
        return ops.attend(q, k, v, self.layer, self._scale)


class FeedForward:
    def __init__(self, source: Source, block: str) -> None:
        hidden = source.count("feed_forward_length")
        self._gate = source.linear(f"{block}.ffn_gate", hidden, source.width)
        self._up = source.linear(f"{block}.ffn_up", hidden, source.width)
        self._down = source.linear(f"{block}.ffn_down", source.width, hidden)

    def __call__(self, ops: Ops[Rows], residual: Rows, x: Rows) -> Rows:
        return ops.project_onto(residual, ops.swiglu(x, self._gate, self._up), self._down)


class Vocabulary:
    """The embedding table and the output head, which many models tie."""

    def __init__(self, source: Source) -> None:
        shape = source.vocabulary, source.width
        self._table = source.tensor("token_embd.weight", *shape)
        self._head = Linear(source.optional("output.weight", *shape) or self._table)

    def embed(self, ops: Ops[Rows]) -> Rows:
        return ops.embed(self._table)

    def logits(self, ops: Ops[Rows], x: Rows) -> Rows:
        return ops.project(x, self._head)[0]
