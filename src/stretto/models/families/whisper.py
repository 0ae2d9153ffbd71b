"""Whisper's decoder.

A sequence begins with the encoder's rows. They pass through no block: each layer only stores their
keys and values for cross-attention, in the same pages as those of the text that follows. So the
cache, the scheduler and drafts treat a transcription like any other request.
"""

from stretto.backends.ops import Activation, Lookup, Ops, PagedLayer, Rows
from stretto.models.blocks.attention import head_size
from stretto.models.blocks.feed_forward import FeedForward
from stretto.models.blocks.norms import layer_norm
from stretto.models.blocks.vocabulary import Embeddings, Logits
from stretto.models.projection import project
from stretto.models.source import Source


class _Attention:
    def __init__(self, source: Source, name: str) -> None:
        self.norm = layer_norm(source, f"{name}_norm")
        self.q, self.k, self.v, self.out = (
            source.projection(f"{name}_{part}", source.width, source.width)
            for part in ("q", "k", "v", "out")
        )


class _Block:
    def __init__(self, source: Source, block: int, audio_rows: int) -> None:
        size, name = head_size(source), f"blk.{block}"
        if source.width % size:
            raise source.file.corrupt(f"a width of {source.width} cannot have heads of {size}")
        self._pages = PagedLayer(source.width // size, size, size, first=audio_rows)
        self._own = _Attention(source, f"{name}.attn")
        self._cross = _Attention(source, f"{name}.cross_attn")
        self._norm = layer_norm(source, f"{name}.ffn_norm")
        self._feed_forward = FeedForward(source, block, Activation.GELU, gated=False)

    def __call__(self, ops: Ops[Rows], x: Rows, audio: Rows) -> Rows:
        own, cross, pages = self._own, self._cross, self._pages
        scale = pages.key_size**-0.5
        k, v = project(ops, audio, cross.k, cross.v)
        ops.store(k, v, pages)
        q, k, v = project(ops, ops.normalize(x, own.norm), own.q, own.k, own.v)
        x = own.out(ops, ops.attend(q, (k, v), pages, scale), onto=x)
        q = cross.q(ops, ops.normalize(x, cross.norm))
        x = cross.out(ops, ops.recall(q, pages, scale), onto=x)
        return self._feed_forward(ops, ops.normalize(x, self._norm), onto=x)


class Whisper:
    def __init__(self, source: Source) -> None:
        from stretto.models.audio.whisper import WhisperEncoder  # most launches need no encoder

        if source.drafts:
            raise source.unsupported("an audio encoder in a draft model")
        self.encoder = WhisperEncoder(source)
        if (text_rows := source.trained_context - self.encoder.positions) < 8:
            raise source.file.corrupt(f"whisper.context_length is {source.trained_context}")
        self._positions = source.tensor("position_embd.weight", text_rows, source.width)
        self._embeddings, self._norm = Embeddings(source), layer_norm(source, "output_norm")
        self._blocks = [_Block(source, block, self.encoder.positions) for block in source.blocks]
        self._logits = Logits(source, self._embeddings)

    def forward(self, ops: Ops[Rows]) -> Rows:
        x = self._embeddings(ops)
        audio = ops.rows_by_origin(x, given=True)
        x = ops.add(x, ops.embed(self._positions, Lookup.POSITION))
        x = ops.rows_by_origin(x, given=False)
        for block in self._blocks:
            x = block(ops, x, audio)
        hidden = ops.normalize(ops.output_rows(x), self._norm)
        return self._logits(ops, ops.predicting_rows(hidden))
