"""Granite, with or without experts: Llama with four multipliers."""

from stretto.models.blocks.attention import Attention, head_size
from stretto.models.blocks.decoder import Block, Decoder
from stretto.models.blocks.feed_forward import dense_or_experts
from stretto.models.blocks.rope import load_rope, no_rope
from stretto.models.source import Source


def granite(source: Source) -> Decoder:
    size, scale = head_size(source), source.number("residual_scale", 0.0) or 1.0
    rope = load_rope(source, size, adjacent=True)
    if not source.flag("rope.scaling.finetuned", default=True):  # llama.cpp's switch for RoPE
        rope = no_rope(size)
    blocks = []
    for block in source.blocks:
        attention = Attention(source, block, rope)
        attention.output = attention.output.scaled(scale)
        blocks.append(Block(source, block, attention, dense_or_experts(source, block, scale=scale)))
    return Decoder(
        source,
        blocks,
        embedding_scale=source.number("embedding_scale", 0.0) or 1.0,
        logit_scale=1 / (source.number("logit_scale") or 1.0),
    )
