"""Gemma's block, which has a norm after each of its halves as well as before."""

from typing import Protocol

from stretto.backends.ops import Activation, Ops, Rows
from stretto.models.blocks.decoder import Mixer
from stretto.models.blocks.feed_forward import FeedForward
from stretto.models.blocks.norms import rms_norm
from stretto.models.source import Source


class Addition(Protocol):
    def __call__(self, ops: Ops[Rows], x: Rows, dense: Rows) -> Rows:
        """What takes the place of the dense network's output, given that and the residual."""


class SandwichBlock:
    def __init__(
        self, source: Source, block: int, mixer: Mixer, addition: Addition | None = None
    ) -> None:
        self._mixer, self._addition = mixer, addition
        self._feed_forward = FeedForward(source, block, Activation.GELU_TANH)
        names = "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"
        self._norms = [rms_norm(source, f"blk.{block}.{name}") for name in names]

    def __call__(self, ops: Ops[Rows], x: Rows, *, last: bool) -> Rows:
        before, after, before_dense, after_dense = self._norms
        mixed = self._mixer(ops, ops.normalize(x, before))
        if last:
            x, mixed = ops.output_rows(x), ops.output_rows(mixed)
        x = ops.add(x, ops.normalize(self._mixer.output(ops, mixed), after))
        fed = self._feed_forward(ops, ops.normalize(x, before_dense))
        if self._addition:
            fed = self._addition(ops, x, fed)
        return ops.add(x, ops.normalize(fed, after_dense))
