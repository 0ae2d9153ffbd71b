"""An encoder's transformer blocks, with whichever biases, gates, norms and gains the file has."""

from dataclasses import dataclass

import numpy as np

from stretto.backends.ops import Activation, Floats, Ops, PagedLayer, Rope, Rows
from stretto.core.batch import Given
from stretto.models.stages.chain import Chain, Integers, Part, Pauses, chunks, through
from stretto.models.stages.parts import Dense, Gain, Mlp, Normalized, products
from stretto.models.stages.source import EncoderSource


@dataclass(frozen=True)
class Style:
    """What an mmproj file does not say about its blocks."""

    activation: Activation | None  # or QUICK_GELU
    rope: Rope | None = None
    before_rope: tuple[Part, ...] = ()  # for queries and keys
    after_values: tuple[Part, ...] = ()
    scale: float = 0.0  # of attention's scores; by default, the usual one
    global_period: int = 1  # all but the last block of each period attend within windows


class _Layer:
    def __init__(self, source: EncoderSource, index: int, style: Style, pages: PagedLayer) -> None:
        name, width = f"{source.prefix}.blk.{index}", source.width
        self._style, self._pages = style, pages
        self._norms = source.norm(f"{name}.ln1"), source.norm(f"{name}.ln2")
        self._query, *self._key_and_value = _attention_inputs(source, f"{name}.attn")
        self._query_norm, self._key_norm = (
            _head_norm(source, f"{name}.attn_{part}_norm") for part in "qk"
        )
        self._output = Dense.of(source, f"{name}.attn_out", width, width)
        self._mlp = Mlp(source, _mlp_names(source, f"{name}.ffn"), width, width, style.activation)
        self._after_attention = _after(source, f"{name}.attn_post_norm", f"{name}.ls1.weight")
        self._after_mlp = _after(source, f"{name}.ffn_post_norm", f"{name}.ls2.weight")
        self._scale = source.scalar(f"{name}.out_scale.weight", 1.0)

    def store(self, ops: Ops[Rows], x: Rows) -> Rows:
        k, v = products(ops, ops.normalize(x, self._norms[0]), self._key_and_value)
        k = self._placed(ops, through(ops, k, self._key_norm))
        ops.store(k, through(ops, v, self._style.after_values), self._pages)
        return x

    def attend(self, ops: Ops[Rows], x: Rows) -> Rows:
        q = self._query(ops, ops.normalize(x, self._norms[0]))
        q = self._placed(ops, through(ops, q, self._query_norm))
        mixed = ops.attend(q, None, self._pages, self._style.scale or self._pages.key_size**-0.5)
        return _added(ops, x, mixed, self._output, self._after_attention)

    def feed_forward(self, ops: Ops[Rows], x: Rows) -> Rows:
        x = _added(ops, x, ops.normalize(x, self._norms[1]), self._mlp, self._after_mlp)
        return ops.scale(x, self._scale)

    def _placed(self, ops: Ops[Rows], x: Rows) -> Rows:
        rope = self._style.rope
        return ops.rotate(through(ops, x, self._style.before_rope), rope) if rope else x


class Block:
    """Two stages, as no row can attend before all have left their keys and values."""

    def __init__(self, source: EncoderSource, index: int, style: Style, pages: PagedLayer) -> None:
        layer, width = _Layer(source, index, style, pages), source.width
        self.chains = Chain(width, layer.store), Chain(width, layer.attend, layer.feed_forward)
        self.is_windowed = (index + 1) % style.global_period > 0

    def update(self, x: Floats, places: Integers, sights: Integers) -> Pauses:
        for chain in self.chains:
            for chunk in chunks(len(x)):
                given = Given(x[chunk], places[chunk], sights[chunk])
                x[chunk] = chain.compute(given, chunk.start, len(x))
                yield


def blocks(source: EncoderSource, style: Style, count: int = 0) -> list[Block]:
    """A block is done with its keys when the next begins, so all share one layer of the pages."""
    size = source.head_size
    pages = PagedLayer(source.width // size, size, size, causal=False)
    return [Block(source, index, style, pages) for index in range(count or source.depth)]


def whole_sights(rows: int) -> Integers:
    return np.tile(np.array([0, rows], np.int32), (rows, 1))


def _added(ops: Ops[Rows], residual: Rows, x: Rows, last: Dense | Mlp, after: list[Part]) -> Rows:
    if after:
        return ops.add(residual, through(ops, last(ops, x), after))
    return last(ops, x, onto=residual)


def _attention_inputs(source: EncoderSource, name: str) -> list[Dense]:
    width = source.width
    if source.holds(f"{name}_qkv.weight"):
        fused = source.projection(f"{name}_qkv", 3 * width, width)
        return [Dense(part) for part in fused.split(width, width, width)]
    return [Dense.of(source, f"{name}_{part}", width, width) for part in "qkv"]


def _head_norm(source: EncoderSource, name: str) -> list[Part]:
    """Of each head, or as in InternViT-6B of all together."""
    if not source.holds(f"{name}.weight"):
        return []
    is_whole = source.extent(f"{name}.weight", -1) == source.width
    return [Normalized(source.norm(name, source.width if is_whole else source.head_size))]


def _mlp_names(source: EncoderSource, name: str) -> list[str]:
    up, down = f"{name}_up", f"{name}_down"
    if source.extent(f"{down}.weight", -2) != source.width:  # older files swap the two names
        up, down = down, up
    return [f"{name}_gate", up, down] if source.holds(f"{name}_gate.weight") else [up, down]


def _after(source: EncoderSource, norm: str, gain: str) -> list[Part]:
    parts: list[Part] = [Normalized(source.norm(norm))] if source.holds(f"{norm}.weight") else []
    return [*parts, Gain(source, gain)] if source.holds(gain) else parts
