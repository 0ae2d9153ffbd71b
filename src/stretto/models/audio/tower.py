"""Whisper's encoder, which several families share: two convolutions, then a transformer."""

from collections.abc import Callable, Generator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stretto.backends.ops import Activation, Floats, Linear, Network, Ops, Rows, Stage
from stretto.core.media import Tile
from stretto.models.stages.chain import Chain
from stretto.models.stages.source import EncoderSource
from stretto.models.stages.transformer import Style, blocks, whole_sights

_TAPS = 3


class AudioSource(EncoderSource):
    prefix, section = "a", "audio"


class _Convolution:
    """A product with each frame's neighbours laid side by side, then GELU."""

    def __init__(self, source: AudioSource, name: str, inputs: int, stride: int) -> None:
        width = source.width
        weight = source.tensor(f"{name}.weight", width, inputs, _TAPS)
        bias = source.floats(f"{name}.bias", width, 1).reshape(width)
        self._linear, self._stride = Linear(weight.reshaped(width, inputs * _TAPS), bias), stride
        self.chain, self._width = Chain(inputs * _TAPS, self._activated), width

    def over(self, x: Floats) -> Generator[None, None, Floats]:
        windows = sliding_window_view(np.pad(x, ((1, 1), (0, 0))), _TAPS, axis=0)[:: self._stride]
        return self.chain.of(np.ascontiguousarray(windows), self._width)

    def _activated(self, ops: Ops[Rows], x: Rows) -> Rows:
        return ops.expand(x, Activation.GELU, self._linear, None)


class Tower:
    """Gives a row for every two frames. The last norm is left to the caller, who may pool first."""

    def __init__(self, source: AudioSource) -> None:
        self.bands, width = source.count("audio.num_mel_bins"), source.width
        self.positions = source.extent("a.position_embd.weight", -2)
        self._table = source.floats("a.position_embd.weight", self.positions, width)
        self._first = _Convolution(source, "a.conv1d.1", self.bands, stride=1)
        self._second = _Convolution(source, "a.conv1d.2", width, stride=2)
        self._blocks = blocks(source, Style(Activation.GELU))

    def load(self, stage: Callable[[Network], Stage]) -> None:
        inner = [chain for block in self._blocks for chain in block.chains]
        for chain in (self._first.chain, self._second.chain, *inner):
            chain.load(stage)

    def rows(self, tile: Tile) -> int:
        """Raises ValueError for a tile that it cannot read."""
        frames, *others = tile.values.shape
        if others != [self.bands] or tile.values.dtype != np.float32:
            raise ValueError("it has media that were prepared for another encoder")
        if not 0 < frames <= 2 * self.positions:
            raise ValueError(f"a sound has {frames} frames, of at most {2 * self.positions}")
        return (int(frames) + 1) // 2

    def encode(self, frames: Floats, count: int = 0) -> Generator[None, None, Floats]:
        """With a count, only the first so many rows exist, as if the others were masked."""
        x = yield from self._first.over(frames)
        x = (yield from self._second.over(x))[: count or None]
        x += self._table[: len(x)]
        places, everything = np.zeros((len(x), 3), np.int32), whole_sights(len(x))
        for block in self._blocks:
            yield from block.update(x, places, everything)
        return x
