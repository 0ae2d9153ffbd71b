"""Multi-token prediction: one more block, which takes a token and the hidden state before it."""

from stretto.backends.ops import Ops, PagedLayer, Rows
from stretto.models.blocks.decoder import Decoder
from stretto.models.blocks.norms import rms_norm
from stretto.models.drafters.network import DraftNetwork, Vocabulary, misfit, side_by_side
from stretto.models.families import deepseek, glm4_moe, qwen35
from stretto.models.source import Source

_BLOCKS = {
    "qwen35": qwen35.blocks,
    "qwen35moe": qwen35.blocks,
    "qwen3next": qwen35.blocks,
    "glm4moe": glm4_moe.blocks,
    "deepseek2": deepseek.blocks,
}


def has_mtp(source: Source) -> bool:
    return source.family in _BLOCKS and source.holds(f"blk.{_number(source)}.nextn.eh_proj.weight")


def _number(source: Source) -> int:
    return source.count("block_count") - source.amount("nextn_predict_layers")


class Mtp(DraftNetwork):
    type = "draft-mtp"

    def __init__(self, source: Source, target: Source, decoder: Decoder) -> None:
        super().__init__(source, decoder)
        name, self._width = f"blk.{_number(source)}.nextn", source.width
        if source.width != target.width:
            raise misfit(source, target, f"its width is {source.width}, not {target.width}")
        (self._block,) = _BLOCKS[source.family](source, [_number(source)])
        self._end = len(target.blocks)
        self._join = source.projection(f"{name}.eh_proj", source.width, 2 * source.width)
        self._norms = [rms_norm(source, f"{name}.{part}") for part in ("enorm", "hnorm")]
        own = f"{name}.shared_head_norm"
        self._norm = rms_norm(source, own) if source.holds(f"{own}.weight") else decoder.norm
        names = f"{name}.embed_tokens", f"{name}.shared_head_head"
        self._vocabulary = Vocabulary(source, target, decoder, names)
        self._hidden = PagedLayer.for_vectors(source.width)

    def follow(self, ops: Ops[Rows]) -> Rows:
        logits, (x,) = self._target.tapped(ops, [self._end])
        self._block.store(ops, self._input(ops, ops.normalize(x, self._target.norm)))
        return logits

    def forward(self, ops: Ops[Rows]) -> Rows:
        x = ops.normalize(self._block(ops, self._input(ops, None), last=False), self._norm)
        ops.previous(x, self._hidden, self._width)
        return self._vocabulary.logits(ops, x)

    def _input(self, ops: Ops[Rows], hidden: Rows | None) -> Rows:
        both = self._vocabulary.embed(ops), ops.previous(hidden, self._hidden, self._width)
        normed = list(map(ops.normalize, both, self._norms))
        return self._join(ops, side_by_side(ops, normed, self._width))
