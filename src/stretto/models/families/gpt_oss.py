"""gpt-oss: sinks, a window in every other block, and experts with a clamped activation."""

from stretto.backends.ops import Activation
from stretto.models.blocks.attention import Attention, head_size, local_blocks, sliding_window
from stretto.models.blocks.decoder import Block, Decoder
from stretto.models.blocks.feed_forward import Experts
from stretto.models.blocks.rope import load_rope
from stretto.models.source import Source


def gpt_oss(source: Source) -> Decoder:
    rope = load_rope(source, head_size(source), adjacent=False)
    blocks = [
        Block(
            source,
            block,
            Attention(source, block, rope, window=local * sliding_window(source)),
            Experts(source, block, Activation.CLAMPED_SILU),
            "post_attention_norm",
        )
        for block, local in enumerate(local_blocks(source, period=2))
    ]
    return Decoder(source, blocks)
