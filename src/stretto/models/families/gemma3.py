"""Gemma 3, and EmbeddingGemma, which is the same with attention both ways."""

from stretto.models.blocks.attention import (
    Attention,
    Heads,
    head_size,
    local_blocks,
    sliding_window,
)
from stretto.models.blocks.decoder import Decoder
from stretto.models.blocks.rope import load_rope, local_rope
from stretto.models.blocks.sandwich import SandwichBlock
from stretto.models.source import Source

_BLOCKS_OF_27B = 62  # its queries have a scale of their own, which llama.cpp's files do not record


def gemma3(source: Source) -> Decoder:
    return _decoder(source, sliding_window(source), causal=True)


def embedding_gemma(source: Source) -> Decoder:
    """Its files give the width of the whole window, around the query."""
    return _decoder(source, source.amount("attention.sliding_window") // 2 + 1, causal=False)


def _decoder(source: Source, window: int, *, causal: bool) -> Decoder:
    size, scale = head_size(source), 0.0
    if len(source.blocks) == _BLOCKS_OF_27B:
        scale = (source.width / Heads.of(source, 0).queries) ** -0.5
    ropes = load_rope(source, size, adjacent=False), local_rope(source, size)
    blocks = []
    for block, local in enumerate(local_blocks(source, period=6)):
        attention = Attention(
            source,
            block,
            ropes[local],
            window=local * window,
            normed=True,
            scale=scale,
            causal=causal,
        )
        blocks.append(SandwichBlock(source, block, attention))
    return Decoder(source, blocks, embedding_scale=source.width**0.5)
