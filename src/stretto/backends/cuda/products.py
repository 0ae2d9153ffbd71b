"""Chooses how a product is shared out: on our own kernel for few rows, or through cuBLAS."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from stretto.backends.cuda.device import WARPS, Address, Launch, Struct, divide_up
from stretto.backends.cuda.groups import RUN_SIZES, run_size
from stretto.backends.cuda.matrices import STRIP_ROWS, Matrix
from stretto.backends.cuda.memory import Arena, Buffer
from stretto.backends.cuda.tables import Step
from stretto.backends.cuda.values import TILE_COLUMNS, Value
from stretto.backends.ops import Activation

MOST_UNPACKED = 512 * 2**20  # bytes: Llama-70B's matrices fit. A head seldom gets many rows
_WARPS_PER_PROCESSOR = 32  # fewer would not keep the memory busy


class Factor(NamedTuple):
    """A `Linear` on the device."""

    matrix: Matrix
    bias: Address | None
    scale: float
    # If the host holds it: gives it for a step. Those of one product need different places.
    fetch: Callable[[Step, int], Matrix] | None = None

    def at_hand(self, step: Step, place: int) -> "Factor":
        return self._replace(matrix=self.fetch(step, place)) if self.fetch else self


class Part(NamedTuple):
    """out = residual + activation(factor), or with a gate, activation(gate) * factor"""

    out: Value
    factor: Factor
    gate: Factor | None = None
    activation: Activation = Activation.NONE
    residual: Value | None = None

    def at_hand(self, step: Step, place: int) -> "Part":
        """A part that has a gate is alone in its product."""
        gate = self.gate.at_hand(step, place + 1) if self.gate else None
        return self._replace(factor=self.factor.at_hand(step, place), gate=gate)

    def finish(self, step: Step) -> Struct:
        own, gate = self.factor, self.gate or self.factor
        tables = own.bias, gate.bias, self.residual.floats(step) if self.residual else None
        return *tables, own.scale, gate.scale, bool(self.gate), self.activation.value


class Products:
    def __init__(self, arena: Arena) -> None:
        self._device = arena.device
        self._unpacked, self._sums, self._gates = (Buffer(arena) for _ in range(3))

    def run(self, step: Step, x: Value, parts: Sequence[Part]) -> None:
        if not (tokens := step.count(x.rows)):
            return
        parts = [part.at_hand(step, place) for place, part in enumerate(parts)]
        is_small = all(part.factor.matrix.bytes_as_halves <= MOST_UNPACKED for part in parts)
        if tokens > RUN_SIZES[-1] and is_small and not x.rows.groups:
            for part in parts:
                self._through_cublas(step, x, part)
        else:
            self._device.launch(self._fused(step, x, parts))

    def _fused(self, step: Step, x: Value, parts: Sequence[Part]) -> Launch:
        tokens, groups, is_gated = step.count(x.rows), x.rows.groups, bool(parts[0].gate)
        size = groups.run_size(tokens) if groups else run_size(tokens)
        runs = groups.most_runs(tokens) if groups else divide_up(tokens, size)
        # With many tokens, two strips share each load of the inputs.
        strips = 2 if is_gated or size > RUN_SIZES[0] else 1
        teams = [divide_up(part.out.width, STRIP_ROWS * (strips - is_gated)) for part in parts]
        wanted = self._device.processors * _WARPS_PER_PROCESSOR / (sum(teams) * runs)
        most, splits = min(divide_up(x.width, TILE_COLUMNS), WARPS), 1
        while splits < wanted and 2 * splits <= most:
            splits *= 2
        blocks = [divide_up(count, WARPS // splits) for count in teams]

        layouts = ", ".join(part.factor.matrix.layout for part in parts)
        kernel = f"Product<{size // RUN_SIZES[0]}, {strips}, {str(is_gated).lower()}, {layouts}>"
        tables = (groups.runs.address, groups.order.address) if groups else (None, None)
        structs = tuple(
            (
                *(part.factor.matrix.struct, (part.gate or part.factor).matrix.struct),
                *(part.finish(step), part.out.as_output(step), count),
            )
            for part, count in zip(parts, blocks, strict=True)
        )
        arguments = x.halves(step), *tables, tokens, splits, sum(blocks), structs
        return Launch(kernel, runs * sum(blocks), arguments)

    def _through_cublas(self, step: Step, x: Value, part: Part) -> None:
        def sums(matrix: Matrix, buffer: Buffer) -> Struct:
            weights, tokens = matrix.data, step.count(x.rows)
            if matrix.layout != "Halves":
                weights = self._unpacked.reserve(matrix.bytes_as_halves)
                self._device.launch(matrix.to_halves(weights))
            out = buffer.reserve(4 * tokens * matrix.rows)
            shape = tokens, matrix.rows, matrix.padded_columns
            self._device.multiply(x.halves(step), weights, out, shape)
            return out, matrix.rows

        own = sums(part.factor.matrix, self._sums)
        gates = sums(part.gate.matrix, self._gates) if part.gate else own
        self._device.launch(part.out.filled(step, "FinishSums", part.finish(step), own, gates))
