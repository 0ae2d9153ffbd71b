"""Voxtral Realtime: a Mistral whose input at each position is a token plus a row of sound."""

import math

import numpy as np

from stretto.models.blocks.attention import Attention, head_size
from stretto.models.blocks.decoder import Block, Decoder
from stretto.models.blocks.feed_forward import FeedForward
from stretto.models.blocks.rope import load_rope
from stretto.models.listener import Listener
from stretto.models.source import Source

_TIME_BASE = 10_000


class VoxtralRealtime(Decoder):
    def __init__(self, source: Source) -> None:
        self.listener = Listener(source)
        rope = load_rope(source, head_size(source), adjacent=False)
        # Even a short context is a window. Each stream then has its pages for certain, and none
        # stalls to compute minutes of sound again.
        window = min(source.count("attention.sliding_window"), source.context)
        blocks = [
            _DelayedBlock(
                source, block, Attention(source, block, rope, window=window), self.listener.delay
            )
            for block in source.blocks
        ]
        super().__init__(source, blocks)


class _DelayedBlock(Block):
    """The delay scales the second norm. It never changes, so that is done once."""

    def __init__(self, source: Source, block: int, attention: Attention, delay: int) -> None:
        super().__init__(source, block, attention, FeedForward(source, block))
        name, width = f"blk.{block}.time", source.width
        rank = source.extent(f"{name}_down.weight", -2)
        angles = delay * _TIME_BASE ** -(np.arange(width // 2) / (width // 2))
        time = np.concatenate([np.cos(angles), np.sin(angles)])
        hidden = source.floats(f"{name}_down.weight", rank, len(time)) @ time
        hidden *= [(1 + math.erf(each / math.sqrt(2))) / 2 for each in hidden]  # GELU
        gain = 1 + source.floats(f"{name}_up.weight", width, rank) @ hidden
        norm = self._norms[1]
        self._norms[1] = norm._replace(weight=(norm.weight * gain).astype(np.float32))
