"""The usual shape of a language model: embeddings, blocks, a norm and the output head."""

from collections.abc import Sequence
from typing import Protocol

from stretto.backends.ops import Ops, Rope, Rows
from stretto.models.blocks.attention import Attention, local_blocks, sliding_window
from stretto.models.blocks.feed_forward import Experts, FeedForward, dense_or_experts
from stretto.models.blocks.norms import rms_norm
from stretto.models.blocks.vocabulary import Embeddings, Logits
from stretto.models.projection import Projection
from stretto.models.source import Source


class Mixer(Protocol):
    """Lets tokens see one another: attention, or a recurrence."""

    output: Projection

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows: ...


class Layer(Protocol):
    def __call__(self, ops: Ops[Rows], x: Rows, *, last: bool) -> Rows:
        """The last gives only the output rows: the others have left their keys and values."""


class Block:
    """A mixer and a feed-forward network, each behind a norm and added to the residual."""

    def __init__(
        self,
        source: Source,
        block: int,
        mixer: Mixer,
        feed_forward: FeedForward | Experts,
        second_norm: str = "ffn_norm",
    ) -> None:
        self._mixer, self._feed_forward = mixer, feed_forward
        self._norms = [rms_norm(source, f"blk.{block}.{n}") for n in ("attn_norm", second_norm)]

    def __call__(self, ops: Ops[Rows], x: Rows, *, last: bool) -> Rows:
        mixed = self._mixer(ops, ops.normalize(x, self._norms[0]))
        if last:
            x, mixed = ops.output_rows(x), ops.output_rows(mixed)
        x = self._mixer.output(ops, mixed, onto=x)
        return self._feed_forward(ops, ops.normalize(x, self._norms[1]), onto=x)


class Decoder:
    def __init__(
        self,
        source: Source,
        layers: Sequence[Layer],
        *,
        embedding_scale: float = 1.0,
        logit_scale: float = 1.0,
    ) -> None:
        self.embeddings, self._layers = Embeddings(source, embedding_scale), layers
        self._norm = rms_norm(source, "output_norm")
        self._logits = Logits(source, self.embeddings, logit_scale)

    def forward(self, ops: Ops[Rows]) -> Rows:
        x = self.embeddings(ops)
        for block, layer in enumerate(self._layers):
            x = ops.steer(layer(ops, x, last=layer is self._layers[-1]), block)
        return self.logits(ops, x)

    def logits(self, ops: Ops[Rows], x: Rows) -> Rows:
        return self._logits(ops, ops.predicting_rows(ops.normalize(x, self._norm)))


def plain_decoder(source: Source, rope: Rope, *, normed: bool = False) -> Decoder:
    """Llama's wiring, with windows and experts wherever the file has them."""
    blocks = [
        Block(
            source,
            block,
            Attention(source, block, rope, window=local * sliding_window(source), normed=normed),
            dense_or_experts(source, block),
        )
        for block, local in enumerate(local_blocks(source))
    ]
    return Decoder(source, blocks)
