"""Grouped-query attention."""

from functools import cache
from typing import NamedTuple

from stretto.backends.ops import Ops, PagedLayer, Rope, Rows
from stretto.models.blocks.norms import rms_norm
from stretto.models.blocks.rope import for_queries
from stretto.models.projection import Projection, project
from stretto.models.source import Source

# Attention both ways keeps nothing from step to step, so blocks of one shape share their pages.
_passing_layer = cache(PagedLayer)


def head_size(source: Source) -> int:
    usual = source.width // source.count("attention.head_count", block=0)
    return source.count("attention.key_length", usual)


def local_blocks(source: Source, period: int = 0, *, global_first: bool = False) -> list[bool]:
    """Which blocks have a window: by default, all but one of each period, or else all."""
    key, blocks = "attention.sliding_window_pattern", source.blocks
    pattern = source.file.metadata.get(f"{source.family}.{key}")
    if not source.has("attention.sliding_window"):
        return [False for _ in blocks]
    if isinstance(pattern, list) and len(pattern) >= len(blocks):
        return [bool(pattern[block]) for block in blocks]
    period = source.amount(key) or period
    return [not period or (block + (not global_first)) % period > 0 for block in blocks]


def sliding_window(source: Source) -> int:
    """0 if no sequence can outgrow it."""
    window = source.amount("attention.sliding_window")
    return window if window < source.context else 0


class Heads(NamedTuple):
    queries: int
    keys: int

    @classmethod
    def of(cls, source: Source, block: int) -> "Heads":
        queries = source.count("attention.head_count", block=block)
        keys = source.count("attention.head_count_kv", queries, block=block)
        if queries % keys:
            raise source.file.corrupt(f"{queries} query heads cannot share {keys} key heads")
        return cls(queries, keys)


class Attention:
    """The caller applies `output`, once it has dropped unwanted rows."""

    query_parts = 1  # what the query's matrix gives for each head

    def __init__(
        self,
        source: Source,
        block: int,
        rope: Rope,
        *,
        window: int = 0,
        normed: bool = False,
        scale: float = 0.0,
        causal: bool = True,
        input_width: int = 0,
        layer: PagedLayer | None = None,
    ) -> None:
        self.heads = queries, keys = Heads.of(source, block)
        name, size = f"blk.{block}.attn", rope.head_size
        widths = queries * size * self.query_parts, keys * size, keys * size
        self.inputs = attention_inputs(source, name, widths, input_width=input_width)
        self.output = source.projection(f"{name}_output", source.width, queries * size)
        causal = causal and source.flag("attention.causal", default=True)
        shape = keys, size, size, window, causal
        self._layer = layer or (PagedLayer(*shape, rope) if causal else _passing_layer(*shape))
        self._norms = [rms_norm(source, f"{name}_{part}_norm", size) for part in "qk" if normed]
        self._ropes = for_queries(source, rope), rope
        self._scale: float = source.number("attention.scale", 0.0) or scale or size**-0.5
        self._sinks = source.optional_floats(f"{name}_sinks.weight", queries)

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        return self.attend(ops, *project(ops, x, *self.inputs))

    def attend(self, ops: Ops[Rows], q: Rows, k: Rows, v: Rows) -> Rows:
        if self._norms:
            q, k = map(ops.normalize, (q, k), self._norms)
        q, k = map(ops.rotate, (q, k), self._ropes)
        return ops.attend(q, (k, v), self._layer, self._scale, self._sinks)

    def store(self, ops: Ops[Rows], x: Rows) -> None:
        k, v = project(ops, x, *self.inputs[1:])
        k = ops.normalize(k, self._norms[1]) if self._norms else k
        ops.store(ops.rotate(k, self._ropes[1]), v, self._layer)


def attention_inputs(
    source: Source, name: str, widths: tuple[int, int, int], count: int = 3, input_width: int = 0
) -> list[Projection]:
    """The first `count` of the query's, key's and value's matrices, which may be fused."""
    inputs = input_width or source.width
    if source.holds(f"{name}_qkv.weight"):
        return source.projection(f"{name}_qkv", sum(widths), inputs).split(*widths[:count])
    return [
        source.projection(f"{name}_{part}", width, inputs)
        for part, width in zip("qkv"[:count], widths, strict=False)
    ]
