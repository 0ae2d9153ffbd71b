"""Qwen2, and Qwen3 with or without experts, which norms its queries and keys."""

from stretto.models.blocks.attention import head_size
from stretto.models.blocks.decoder import Decoder, plain_decoder
from stretto.models.blocks.rope import load_rope
from stretto.models.source import Source


def qwen2(source: Source) -> Decoder:
    return plain_decoder(source, load_rope(source, head_size(source), adjacent=False))


def qwen3(source: Source) -> Decoder:
    return plain_decoder(source, load_rope(source, head_size(source), adjacent=False), normed=True)
