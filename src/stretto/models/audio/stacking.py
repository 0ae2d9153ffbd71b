"""The projectors behind Whisper's tower. Each makes a token of a few neighbouring rows."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np

from stretto.backends.ops import Activation, Floats, Network, Ops, Rows, Stage
from stretto.core.media import Tile
from stretto.media.processors.audio import WINDOW_FRAMES
from stretto.models.audio.tower import AudioSource, Tower
from stretto.models.projection import Projection, expand
from stretto.models.stages.chain import Chain, Part
from stretto.models.stages.parts import Dense, Mlp, Normalized, Pooled

_FIRST, _SECOND = "mm.a.mlp.1", "mm.a.mlp.2"
_ULTRAVOX_EPSILON = 1e-6


class _Stacking:
    def __init__(self, source: AudioSource, stack: int, *merger: Part) -> None:
        self.file, self._stack, self._output_width = source.file, stack, source.language.width
        self._tower, self._merger = Tower(source), Chain(stack * source.width, *merger)
        if 2 * self._tower.positions < WINDOW_FRAMES:
            raise source.unsupported(f"an audio encoder with {self._tower.positions} positions")

    def load(self, stage: Callable[[Network], Stage]) -> None:
        self._tower.load(stage)
        self._merger.load(stage)

    def _merged(self, x: Floats) -> Generator[None, None, Floats]:
        return self._merger.of(x, self._output_width)


class Qwen2Audio(_Stacking):
    """A tile's odd frame is padding: the convolutions see it, and attention does not."""

    def __init__(self, source: AudioSource) -> None:
        matrix = Dense.of(source, "mm.a.fc", source.output_width("mm.a.fc"), source.width)
        norm = Normalized(source.norm("a.post_ln"))
        super().__init__(source, 2, Pooled(2, source.width), norm, matrix)

    def rows(self, tile: Tile) -> int:
        self._tower.rows(tile)
        return len(tile.values) // 4

    def encode(self, tile: Tile) -> Generator[None, None, Floats]:
        x = yield from self._tower.encode(tile.values, len(tile.values) // 2)
        return (yield from self._merged(x[: 2 * self.rows(tile)]))


class _Padding(_Stacking):
    """Rows of zeros, after the tower's last norm, fill up the last token."""

    def __init__(self, source: AudioSource, stack: int, *merger: Part) -> None:
        super().__init__(source, stack, *merger)
        self._norm = Chain(source.width, Normalized(source.norm("a.post_ln")))

    def load(self, stage: Callable[[Network], Stage]) -> None:
        super().load(stage)
        self._norm.load(stage)

    def rows(self, tile: Tile) -> int:
        return math.ceil(self._tower.rows(tile) / self._stack)

    def encode(self, tile: Tile) -> Generator[None, None, Floats]:
        x = yield from self._tower.encode(tile.values)
        yield from self._norm.over(x, x)
        return (yield from self._merged(np.pad(x, ((0, -len(x) % self._stack), (0, 0)))))


class Voxtral(_Padding):
    def __init__(self, source: AudioSource) -> None:
        stack = source.count("audio.projector.stack_factor", 4)
        mlp = Mlp.to_language(source, _FIRST, _SECOND, stack * source.width)
        super().__init__(source, stack, mlp)


class Ultravox(_Padding):
    def __init__(self, source: AudioSource) -> None:
        stack = source.count("audio.projector.stack_factor", 8)
        inputs, hidden = stack * source.width, source.extent(f"{_SECOND}.weight", -1)
        super().__init__(
            source,
            stack,
            Normalized(source.norm("mm.a.norm_pre", inputs, _ULTRAVOX_EPSILON)),
            _Gated(*source.projection(_FIRST, 2 * hidden, inputs).split(hidden, hidden)),
            Normalized(source.norm("mm.a.norm_mid", hidden, _ULTRAVOX_EPSILON)),
            Dense.of(source, _SECOND, source.output_width(_SECOND), hidden),
        )


@dataclass(frozen=True)
class _Gated:
    up: Projection
    gate: Projection

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        return expand(ops, x, Activation.SILU, self.gate, self.up)
