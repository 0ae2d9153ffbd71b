"""DFlash: a few blocks fill in a run of masks at once, over keys made from the target's layers."""

from stretto.backends.ops import Ops, PagedLayer, Rows
from stretto.core.drafting import DEEPEST_DRAFT
from stretto.models.blocks.attention import Attention, Heads, head_size, local_blocks
from stretto.models.blocks.decoder import Block, Decoder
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


class DFlash(DraftNetwork):
    type = "draft-dflash"

    def __init__(self, source: Source, target: Source, decoder: Decoder) -> None:
        super().__init__(source, decoder)
        self._taps, self._target_width = target_blocks(source, target), target.width
        self._mix = source.projection("fc", source.width, len(self._taps) * target.width)
        self._norms = [rms_norm(source, name) for name in ("enc.output_norm", "output_norm")]
        self._vocabulary = Vocabulary(source, target, decoder, ("token_embd", "output"))
        mask = source.file.get("tokenizer.ggml.mask_token_id", int)
        if not 0 <= mask < target.vocabulary:
            raise misfit(source, target, f"its mask, token {mask}, is outside the vocabulary")
        if (length := source.count("block_size", 16)) < 2:
            raise source.file.corrupt(f"its block has {length} token")
        self.block = (mask,) * min(length - 1, DEEPEST_DRAFT)

        size, self._attentions, self._blocks = head_size(source), [], []
        rope = load_rope(source, size, adjacent=False)
        for block, local in enumerate(local_blocks(source)):
            window = local * source.amount("attention.sliding_window")
            causal = source.flag("attention.causal", default=local)
            keys = Heads.of(source, block).keys
            layer = PagedLayer(keys, size, size, window, causal, rope, drafts=True)
            self._attentions.append(own := Attention(source, block, rope, normed=True, layer=layer))
            self._blocks.append(Block(source, block, own, FeedForward(source, block)))

    def follow(self, ops: Ops[Rows]) -> Rows:
        logits, taps = self._target.tapped(ops, self._taps)
        mixed = self._mix(ops, side_by_side(ops, taps, self._target_width))
        context = ops.normalize(mixed, self._norms[0])
        for attention in self._attentions:
            attention.store(ops, context)
        return logits

    def forward(self, ops: Ops[Rows]) -> Rows:
        x = self._vocabulary.embed(ops)
        for block in self._blocks:
            x = block(ops, x, last=False)
        return self._vocabulary.logits(ops, ops.normalize(x, self._norms[1]))
