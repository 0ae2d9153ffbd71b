"""Vocos, a codec's decoder: ConvNeXt blocks predict a spectrum, and its inverse is the sound.

The matrices run on the back end. Each convolution keeps the few frames that it will need again,
so a stream computes nothing twice and has the samples that the whole would have.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stretto.backends.ops import Activation, Floats, Network, Norm, Ops, Rows, Stage
from stretto.core.batch import Given
from stretto.models.projection import Projection, expand
from stretto.models.source import Source
from stretto.models.stages.chain import Chain, chunks
from stretto.models.stages.parts import Dense, Normalized

_EPSILON = 1e-6
_LOG_LOUDEST = np.log(np.float32(100))


@dataclass(frozen=True)
class _FeedForward:
    up: Projection
    down: Projection

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        return self.down(ops, expand(ops, x, Activation.GELU, self.up))


class _Block:
    def __init__(self, source: Source, name: str, width: int) -> None:
        taps = source.extent(f"{name}.conv.taps", -1)
        self.taps = source.floats(f"{name}.conv.taps", width, taps).T.copy()
        self.bias = source.floats(f"{name}.conv.bias", width)
        inner = source.extent(f"{name}.ffn_down.weight", -1)
        up = source.projection(f"{name}.ffn_up", inner, width)
        down = source.projection(f"{name}.ffn_down", width, inner)
        self.chain = Chain(width, _norm(source, f"{name}.norm", width), _FeedForward(up, down))


class Vocos:
    def __init__(self, source: Source) -> None:
        self.rate, self.hop = source.count("codec.sample_rate"), source.count("codec.hop_length")
        self.frames_per_token = source.count("codec.frames_per_token")
        self.width = width = source.extent("codec.input.weight", -2)
        self.input_taps = source.extent("codec.input.weight", -1) // source.width
        self.window = source.floats("codec.window", source.extent("codec.window", -1))
        inputs, size = self.input_taps * source.width, len(self.window)
        entry = Dense(source.projection("codec.input", width, inputs))
        self.entry = Chain(inputs, entry, _norm(source, "codec.input_norm", width))
        blocks = range(source.count("codec.block_count"))
        self.blocks = [_Block(source, f"codec.blk.{block}", width) for block in blocks]
        spectrum = Dense(source.projection("codec.spectrum", size + 2, width))
        self.exit = Chain(width, _norm(source, "codec.output_norm", width), spectrum)
        is_centered = all(n % 2 for n in (self.input_taps, *(len(b.taps) for b in self.blocks)))
        overlaps = size % 2 == 0 and self.hop <= size // 2
        is_usual = 1000 <= self.rate <= 192_000 and self.frames_per_token <= 64
        if not (is_centered and overlaps and is_usual):
            raise source.file.corrupt("the sizes of its codec do not fit together")

    def load(self, stage: Callable[[Network], Stage]) -> None:
        for chain in self.entry, *(block.chain for block in self.blocks), self.exit:
            chain.load(stage)


class VocosStream:
    """One utterance. Not during a step."""

    def __init__(self, vocos: Vocos) -> None:
        self._vocos, self._overlap = vocos, _Overlap(vocos.window, vocos.hop)
        self._entering = _Neighbors(vocos.input_taps)
        self._inner = [_Neighbors(len(block.taps)) for block in vocos.blocks]
        self._latest: Floats | None = None

    def feed(self, states: list[Floats], *, last: bool) -> Floats:
        """The samples that these hidden states settle. The first call needs at least one."""
        vocos = self._vocos
        x = _run(vocos.entry, np.hstack(self._entering.of(self._frames(states), last)), vocos.width)
        for block, neighbors in zip(vocos.blocks, self._inner, strict=True):
            shifted = neighbors.of(x, last)
            mixed = sum(map(np.multiply, shifted, block.taps), block.bias)
            x = shifted[len(shifted) // 2] + _run(block.chain, mixed, vocos.width)
        levels, phases = np.hsplit(_run(vocos.exit, x, len(vocos.window) + 2), 2)
        spectra = np.exp(np.minimum(levels, _LOG_LOUDEST)) * (np.cos(phases) + 1j * np.sin(phases))
        spectra[:, [0, -1]] = 0
        return self._overlap.add(np.fft.irfft(spectra).astype(np.float32), last)

    def _frames(self, states: list[Floats]) -> Floats:
        """On straight lines from each state to the next."""
        count, is_first = self._vocos.frames_per_token, self._latest is None
        points = np.stack(states if self._latest is None else [self._latest, *states])
        self._latest = points[-1]
        shares = np.arange(1, count + 1, dtype=np.float32)[:, None] / count
        lines = points[:-1, None] * (1 - shares) + points[1:, None] * shares
        return np.vstack([points[: int(is_first)], *lines])


class _Neighbors:
    """What a centered convolution reads, with zeros beyond both ends."""

    def __init__(self, taps: int) -> None:
        self._taps = taps
        self._kept: Floats | None = None

    def of(self, x: Floats, last: bool) -> list[Floats]:
        """For each tap, a row for each output that can now be computed."""
        zeros = np.zeros((self._taps // 2, x.shape[1]), np.float32)
        rows = np.vstack([zeros if self._kept is None else self._kept, x, *[zeros] * last])
        ready = max(len(rows) - self._taps + 1, 0)
        self._kept = rows[ready:]
        return [rows[tap : tap + ready] for tap in range(self._taps)]


class _Overlap:
    """The inverse of a centered short-time transform."""

    def __init__(self, window: Floats, hop: int) -> None:
        self._window, self._hop = window, hop
        self._open = np.zeros((2, len(window) - hop), np.float32)  # sums, and their weights
        self._unwanted = len(window) // 2  # before the first frame's center

    def add(self, frames: Floats, last: bool) -> Floats:
        window, hop = self._window, self._hop
        sums = np.pad(self._open, ((0, 0), (0, len(frames) * hop)))
        for index, frame in enumerate(frames):
            sums[:, index * hop : index * hop + len(window)] += frame * window, window * window
        end = sums.shape[1] - len(window) // 2 if last else len(frames) * hop
        (values, weights), self._open = sums[:, self._unwanted : end], sums[:, end:]
        self._unwanted = max(self._unwanted - end, 0)
        samples: Floats = values / np.maximum(weights, 1e-11)
        return samples


def _norm(source: Source, name: str, width: int) -> Normalized:
    weight, bias = (source.floats(f"{name}.{kind}", width) for kind in ("weight", "bias"))
    return Normalized(Norm(weight, _EPSILON, bias, centered=True))


def _run(chain: Chain, x: Floats, width: int) -> Floats:
    results = (chain.compute(Given(x[rows]), rows.start, len(x)) for rows in chunks(len(x)))
    return np.vstack([np.empty((0, width), np.float32), *results])
