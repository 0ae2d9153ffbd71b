"""Qwen2, and Qwen3 with or without experts, which norms its queries and keys; and their VL kin."""

from stretto.models.blocks.attention import head_size
from stretto.models.blocks.decoder import Decoder, plain_decoder
from stretto.models.blocks.rope import load_rope, multimodal_rope
from stretto.models.source import Source


def qwen2(source: Source) -> Decoder:
    return plain_decoder(source, load_rope(source, head_size(source), adjacent=False))


def qwen3(source: Source) -> Decoder:
    return plain_decoder(source, load_rope(source, head_size(source), adjacent=False), normed=True)


def qwen2_vl(source: Source) -> Decoder:
    return plain_decoder(source, multimodal_rope(source, head_size(source), interleaved=False))


def qwen3_vl(source: Source) -> Decoder:
    rope = multimodal_rope(source, head_size(source), interleaved=True)
    return plain_decoder(source, rope, normed=True)
