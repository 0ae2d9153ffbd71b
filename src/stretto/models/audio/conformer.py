"""Gemma 4's audio encoder: two convolutions that shrink the spectrogram, then conformer blocks."""

import math
from collections.abc import Callable, Generator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stretto.backends.ops import Floats, Linear, Network, Norm, Ops, Rows, Stage
from stretto.core.media import Tile
from stretto.media.processors.audio import WINDOW_FRAMES
from stretto.models.audio.conformer_block import ConformerBlock
from stretto.models.audio.tower import AudioSource
from stretto.models.stages.chain import Chain
from stretto.models.stages.parts import Dense, Normalized

_SIDE = 3  # of a convolution's kernel
_SLICE = 15  # rows whose patches are copied out at once; all would take 100 MB
_OUTPUT, _PROJECTION = "a.pre_encode.out", "mm.a.input_projection"


class _Halving:
    """A convolution over time and frequency with a stride of 2, then LayerNorm and ReLU."""

    def __init__(self, source: AudioSource, name: str, inputs: int) -> None:
        self.channels = source.extent(f"{name}.norm.weight", -1)
        weight = source.tensor(f"{name}.weight", self.channels, inputs, _SIDE, _SIDE)
        self._linear = Linear(weight.reshaped(self.channels, inputs * _SIDE**2))
        gains = source.floats(f"{name}.norm.weight", self.channels)
        self._norm = Norm(gains, source.epsilon, centered=True)
        self.chain = Chain(inputs * _SIDE**2, self._activated)

    def over(self, x: Floats) -> Generator[None, None, Floats]:
        """Both are by time, frequency and channel."""
        padded = np.pad(x, ((1, 1), (1, 1), (0, 0)))
        patches = sliding_window_view(padded, (_SIDE, _SIDE), axis=(0, 1))[::2, ::2]
        out = np.empty((*patches.shape[:2], self.channels), np.float32)
        for first in range(0, len(out), _SLICE):
            own = slice(first, first + _SLICE)
            rows = out[own].reshape(-1, self.channels)
            yield from self.chain.over(np.ascontiguousarray(patches[own]), rows)
        return out

    def _activated(self, ops: Ops[Rows], x: Rows) -> Rows:
        return ops.clamp(ops.normalize(ops.project(x, self._linear)[0], self._norm), 0, math.inf)


class Conformer:
    def __init__(self, source: AudioSource) -> None:
        self.file, self._bands = source.file, source.count("audio.num_mel_bins")
        self._width, self._output_width = source.width, source.output_width(_PROJECTION)
        first = _Halving(source, "a.conv1d.0", 1)
        self._halvings = first, _Halving(source, "a.conv1d.1", first.channels)
        inputs = math.ceil(self._bands / 4) * self._halvings[1].channels
        self._input = Chain(inputs, Dense.of(source, "a.input_projection", self._width, inputs))
        self._blocks = [ConformerBlock(source, f"a.blk.{index}") for index in range(source.depth)]
        hidden = source.extent(f"{_OUTPUT}.weight", -2)
        self._output = Chain(
            self._width,
            Dense.of(source, _OUTPUT, hidden, self._width),
            Normalized(source.plain_norm(hidden)),
            Dense.of(source, _PROJECTION, self._output_width, hidden),
        )

    def load(self, stage: Callable[[Network], Stage]) -> None:
        for part in *(each.chain for each in self._halvings), self._input, self._output:
            part.load(stage)
        for block in self._blocks:
            block.load(stage)

    def rows(self, tile: Tile) -> int:
        frames, bands = tile.values.shape
        if bands != self._bands or not 0 < frames <= WINDOW_FRAMES:
            raise ValueError("it has a sound that was prepared for another encoder")
        return math.ceil(len(tile.values) / 4)

    def encode(self, tile: Tile) -> Generator[None, None, Floats]:
        features: Floats = tile.values[:, :, None]
        for halving in self._halvings:
            features = yield from halving.over(features)
        x = yield from self._input.of(features, self._width)
        for block in self._blocks:
            yield from block.update(x)
        return (yield from self._output.of(x, self._output_width))
