"""GLM-4.5 and its successors: a few dense blocks, then experts that are scored by sigmoid."""

from collections.abc import Iterable

from stretto.models.blocks.attention import Attention, head_size
from stretto.models.blocks.decoder import Block, Decoder
from stretto.models.blocks.feed_forward import dense_or_experts
from stretto.models.blocks.rope import load_rope
from stretto.models.source import Source


def glm4_moe(source: Source) -> Decoder:
    return Decoder(source, blocks(source, source.blocks))


def blocks(source: Source, numbers: Iterable[int]) -> list[Block]:
    rope = load_rope(source, head_size(source), adjacent=False)
    normed = any(name.endswith("q_norm.weight") for name in source.file.tensors)  # the larger ones
    return [
        Block(
            source,
            block,
            Attention(source, block, rope, normed=normed),
            dense_or_experts(source, block, sigmoid=True, normalized=False),
            "post_attention_norm",
        )
        for block in numbers
    ]
