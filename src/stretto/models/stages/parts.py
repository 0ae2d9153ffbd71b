"""The usual parts of a chain. Each turns rows into rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from stretto.backends.ops import Activation, Indices, Norm, Ops, Rows
from stretto.models.projection import Projection, expand, project
from stretto.models.stages.source import EncoderSource

QUICK_GELU = None  # in place of an activation: x * sigmoid(1.702 x)
_QUICKNESS = 1.702
_NO_LIMITS = -math.inf, math.inf


@dataclass(frozen=True)
class Normalized:
    """On merged rows, a norm as wide as a patch works patch by patch."""

    norm: Norm

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        return ops.normalize(x, self.norm)


@dataclass(frozen=True)
class Reordered:
    columns: Indices

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        return ops.columns([x], self.columns)


@dataclass(frozen=True)
class Pooled:
    """The mean of the patches in a merged row, times a factor."""

    patches: int
    width: int
    factor: float = 1.0

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        columns = np.arange(self.patches * self.width).reshape(self.patches, -1)
        total = reduce(ops.add, (ops.columns([x], own) for own in columns))
        return ops.scale(total, self.factor / self.patches)


class Gain:
    """Multiplies each row by a vector, after subtracting another if there is one."""

    def __init__(self, source: EncoderSource, name: str, offset: str = "") -> None:
        # Given rows all count as token 0, so a table of one row hands its vector to each.
        self._factors = source.tensor(name, 1, source.width)
        self._offsets = source.tensor(offset, 1, source.width) if offset else None

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        if self._offsets:
            x = ops.add(x, ops.scale(ops.embed(self._offsets), -1))
        return ops.activate(x, Activation.NONE, ops.embed(self._factors))


@dataclass(frozen=True)
class Dense:
    """A matrix. Gemma 4's may clip what enters and what leaves."""

    projection: Projection
    input_limits: tuple[float, float] = _NO_LIMITS
    output_limits: tuple[float, float] = _NO_LIMITS

    @classmethod
    def of(cls, source: EncoderSource, name: str, outputs: int, inputs: int) -> "Dense":
        def limits(side: str) -> tuple[float, float]:
            least = source.scalar(f"{name}.{side}_min", -math.inf)
            if least > (most := source.scalar(f"{name}.{side}_max", math.inf)):
                raise source.file.corrupt(f"{name} is clipped from {least:g} to {most:g}")
            return least, most

        return cls(source.projection(name, outputs, inputs), limits("input"), limits("output"))

    @property
    def clips(self) -> bool:
        return not self.input_limits == self.output_limits == _NO_LIMITS

    def __call__(self, ops: Ops[Rows], x: Rows, onto: Rows | None = None) -> Rows:
        if not self.clips:
            return self.projection(ops, x, onto)
        y = ops.clamp(self.projection(ops, ops.clamp(x, *self.input_limits)), *self.output_limits)
        return y if onto is None else ops.add(onto, y)


def products(ops: Ops[Rows], x: Rows, matrices: Sequence[Dense]) -> list[Rows]:
    if any(matrix.clips for matrix in matrices):
        return [matrix(ops, x) for matrix in matrices]
    return project(ops, x, *(matrix.projection for matrix in matrices))


class Mlp:
    """`names` are those of any gate, the matrix up and the matrix down."""

    def __init__(
        self,
        source: EncoderSource,
        names: Sequence[str],
        inputs: int,
        outputs: int,
        activation: Activation | None = Activation.GELU,
    ) -> None:
        hidden = source.extent(f"{names[-1]}.weight", -1)
        self._inputs = [Dense.of(source, name, hidden, inputs) for name in names[:-1]]
        self._down = Dense.of(source, names[-1], outputs, hidden)
        self._activation = activation or Activation.SILU
        if activation is QUICK_GELU:  # which is SiLU(1.702 x) / 1.702
            if self._inputs[0].clips or self._down.clips:
                raise source.unsupported("clipped matrices around a QuickGELU")
            self._inputs[0] = Dense(self._inputs[0].projection.scaled(_QUICKNESS))
            down = self._down.projection.scaled(1 / _QUICKNESS)
            bias = source.optional_floats(f"{names[-1]}.bias", outputs)
            self._down = Dense(down if bias is None else down.biased(bias))

    @classmethod
    def to_language(cls, source: EncoderSource, up: str, down: str, inputs: int) -> "Mlp":
        return cls(source, (up, down), inputs, source.output_width(down))

    def __call__(self, ops: Ops[Rows], x: Rows, onto: Rows | None = None) -> Rows:
        if any(matrix.clips for matrix in self._inputs):
            gate, *factor = products(ops, x, self._inputs)
            hidden = ops.activate(gate, self._activation, *factor)
        else:
            hidden = expand(ops, x, self._activation, *(each.projection for each in self._inputs))
        return self._down(ops, hidden, onto)
