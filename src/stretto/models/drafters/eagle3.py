"""EAGLE3: one block, which takes a token and a mix of three of the target's layers before it.

The published layout puts that pair at the earlier position. Here it lies at the token's, so that
a page depends on no later token. RoPE sees only distances, and position 0 is left out.
"""

import numpy as np

from stretto.backends.ops import Ops, PagedLayer, Rows
from stretto.models.blocks.attention import Attention, Heads, head_size
from stretto.models.blocks.decoder import Decoder
from stretto.models.blocks.feed_forward import FeedForward
from stretto.models.blocks.norms import rms_norm
from stretto.models.blocks.rope import load_rope
from stretto.models.drafters.network import (
    DraftNetwork,
    Vocabulary,
    misfit,
    side_by_side,
    target_blocks,
)
from stretto.models.source import Source


class Eagle3(DraftNetwork):
    type = "draft-eagle3"

    def __init__(self, source: Source, target: Source, decoder: Decoder) -> None:
        super().__init__(source, decoder)
        count, width, size = len(target.blocks), source.width, head_size(source)
        self._taps = target_blocks(source, target, [2, count // 2, count - 3])
        self._width, self._target_width = width, target.width
        joined = len(self._taps) * target.width
        self._mix, self._mix_norm = source.projection("fc", width, joined), None
        if source.flag("norm_before_fc", default=False):
            self._mix_norm = rms_norm(source, "enc.output_norm", joined)
        self._norms_residual = source.flag("norm_before_residual", default=False)

        rope = load_rope(source, size, adjacent=True)
        layer = PagedLayer(Heads.of(source, 0).keys, size, size, rope=rope, first=1)
        self._attention = Attention(source, 0, rope, input_width=2 * width, layer=layer)
        self._feed_forward, self._features = FeedForward(source, 0), PagedLayer.for_vectors(width)
        names = "blk.0.attn_norm", "blk.0.attn_norm_2", "blk.0.ffn_norm", "output_norm"
        self._norms = [rms_norm(source, name) for name in names]
        self._vocabulary = Vocabulary(source, target, decoder, ("token_embd", "output"))
        if ids := source.optional("d2t", self._vocabulary.size):
            if ids.format.name not in ("I64", "I32"):
                raise ids.unsupported()
            kind = np.int64 if ids.format.name == "I64" else np.int32
            self.tokens = np.frombuffer(ids.data.tobytes(), kind).tolist()
            if not 0 <= min(self.tokens) <= max(self.tokens) < target.vocabulary:
                raise misfit(source, target, "its tokens are outside the vocabulary")

    def follow(self, ops: Ops[Rows]) -> Rows:
        logits, taps = self._target.tapped(ops, self._taps)
        joined = side_by_side(ops, taps, self._target_width)
        mixed = self._mix(ops, ops.normalize(joined, self._mix_norm) if self._mix_norm else joined)
        self._attention.store(ops, self._inputs(ops, mixed)[0])
        return logits

    def forward(self, ops: Ops[Rows]) -> Rows:
        both, x = self._inputs(ops, None)
        x = self._attention.output(ops, self._attention(ops, both), onto=x)
        x = self._feed_forward(ops, ops.normalize(x, self._norms[2]), onto=x)
        ops.previous(x, self._features, self._width)
        return self._vocabulary.logits(ops, ops.normalize(x, self._norms[3]))

    def _inputs(self, ops: Ops[Rows], fresh: Rows | None) -> tuple[Rows, Rows]:
        """That of attention, and the residual."""
        feature = ops.previous(fresh, self._features, self._width)
        normed = list(map(ops.normalize, (self._vocabulary.embed(ops), feature), self._norms))
        residual = normed[1] if self._norms_residual else feature
        return side_by_side(ops, normed, self._width), residual
