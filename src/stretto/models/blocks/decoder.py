"""The usual shape of a language model: embeddings, blocks, a norm and the output head."""

from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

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


@runtime_checkable
class _Paged(Protocol):
    def store(self, ops: Ops[Rows], x: Rows) -> None: ...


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

    def store(self, ops: Ops[Rows], x: Rows) -> None:
        """Only leaves the keys and values."""
        assert isinstance(self._mixer, _Paged)
        self._mixer.store(ops, ops.normalize(x, self._norms[0]))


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
        self.norm = rms_norm(source, "output_norm")
        self.head = Logits(source, self.embeddings, logit_scale)
        self._is_steered = not source.drafts
        self.last_whole = len(layers) - 1  # the last block whose input has every row in any case
        # DeepStack: an image brings more inputs, which are added after the first blocks.
        self._deep_inputs = 0 if source.drafts else source.amount("n_deepstack_layers")
        if self._deep_inputs > max(self.last_whole, 0):
            raise source.file.corrupt(f"{len(layers)} blocks have {self._deep_inputs} deep inputs")

    def forward(self, ops: Ops[Rows]) -> Rows:
        *_, x = self.residuals(ops, whole=False)
        return self.logits(ops, x)

    def residuals(self, ops: Ops[Rows], *, whole: bool) -> Iterator[Rows]:
        """What enters each block, and what leaves the last. If `whole`, no rows are dropped."""
        yield (x := self.embeddings(ops))
        for block, layer in enumerate(self._layers):
            x = layer(ops, x, last=block == self.last_whole and not whole)
            x = ops.inject(x, block + 1) if block < self._deep_inputs else x
            yield (x := self._steered(ops, x, block))

    def tapped(self, ops: Ops[Rows], blocks: Sequence[int]) -> tuple[Rows, list[Rows]]:
        """The logits, and all rows that enter those blocks. One past the last is the norm."""
        residuals = list(self.residuals(ops, whole=max(blocks) > self.last_whole))
        return self.logits(ops, ops.output_rows(residuals[-1])), [residuals[at] for at in blocks]

    def logits(self, ops: Ops[Rows], x: Rows) -> Rows:
        return self.head(ops, ops.predicting_rows(ops.normalize(x, self.norm)))

    def _steered(self, ops: Ops[Rows], x: Rows, block: int) -> Rows:
        return ops.steer(x, block) if self._is_steered else x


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
