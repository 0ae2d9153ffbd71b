"""Turns a forward pass into native ops, and gives their activations as few buffers as it can."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from stretto.backends.ops import Linear, PagedLayer, Rope
from stretto.core.errors import ModelError
from stretto.weights.model_file import Tensor


@dataclass(eq=False)
class Value:
    """Activations that a step will compute."""

    width: int
    buffer: Any = None  # assigned when the recording is complete


class _Node(NamedTuple):
    reads: Sequence[Value]
    writes: Sequence[Value]
    build: Callable[[], Any]


class Recorder:
    """Implements `Ops` by taking notes. Weights are repacked when `finish` builds the ops."""

    def __init__(
        self, kernels: ModuleType, workers: Any, cache: Any, on_packed: Callable[[int], object]
    ) -> None:
        self._kernels, self._workers, self._cache = kernels, workers, cache
        self._on_packed = on_packed
        self._arena = kernels.Arena()
        self._nodes: list[_Node] = []
        self._matrices: dict[tuple[Tensor, Tensor | None], Any] = {}
        self._angles: dict[Rope, Value] = {}

    def embed(self, table: Tensor) -> Value:
        self._check_format(table)
        out = Value(table.shape[1])
        self._note([], [out], lambda: self._kernels.embed(self._matrix(table), out.buffer))
        return out

    def rms_norm(self, x: Value, weight: Tensor, epsilon: float) -> Value:
        return self._call(self._kernels.rms_norm, x.width, x, weight.to_floats(), epsilon)

    def project(self, x: Value, *linears: Linear) -> list[Value]:
        return self._project(x, linears)

    def project_onto(self, residual: Value, x: Value, linear: Linear) -> Value:
        return self._project(x, [linear], residual=residual)[0]

    def swiglu(self, x: Value, gate: Linear, up: Linear) -> Value:
        if gate.weight.format == up.weight.format and not (gate.bias or up.bias):
            return self._project(x, [up], gate=gate.weight)[0]
        return self._call(self._kernels.swiglu, up.weight.shape[0], *self._project(x, [gate, up]))

    def rotate(self, x: Value, rope: Rope) -> Value:
        if rope not in self._angles:
            self._angles[rope] = self._call(
                self._kernels.rotary_angles, 2 * rope.head_size, rope.frequencies, rope.magnitude
            )
        return self._call(self._kernels.rotate, x.width, x, self._angles[rope])

    def attend(self, q: Value, k: Value, v: Value, layer: PagedLayer, scale: float) -> Value:
        if layer.head_size > self._kernels.LARGEST_HEAD:
            raise ModelError(f"heads {layer.head_size} wide are not supported; use another model")
        index = self._cache.add_layer(layer.heads, layer.head_size)
        return self._call(self._kernels.attend, q.width, q, k, v, self._cache, index, scale)

    def output_rows(self, x: Value) -> Value:
        return self._call(self._kernels.output_rows, x.width, x)

    def finish(self, result: Value) -> list[Any]:
        """The native ops. A buffer is reused once the last reader of its value has run."""
        last_use = {value: node for node in self._nodes for value in (*node.writes, *node.reads)}
        del last_use[result]
        spare: defaultdict[int, list[Any]] = defaultdict(list)
        ops = []
        for node in self._nodes:
            for value in node.writes:
                free = spare[value.width]
                value.buffer = free.pop() if free else self._kernels.Buffer(value.width)
            ops.append(node.build())
            for value in dict.fromkeys((*node.writes, *node.reads)):
                if last_use.get(value) is node:
                    spare[value.width].append(value.buffer)
        self._nodes.clear()  # their closures would keep the weights alive in a cycle
        return ops

    def _note(self, reads: list[Value], writes: list[Value], build: Callable[[], Any]) -> None:
        self._nodes.append(_Node(reads, writes, build))

    def _call(self, op: Callable[..., Any], width: int, *arguments: Any) -> Value:
        """Note an op that takes these arguments and then its output."""
        out = Value(width)
        self._note(
            [argument for argument in arguments if isinstance(argument, Value)],
            [out],
            lambda: op(*(a.buffer if isinstance(a, Value) else a for a in (*arguments, out))),
        )
        return out

    def _project(
        self,
        x: Value,
        linears: Sequence[Linear],
        residual: Value | None = None,
        gate: Tensor | None = None,
    ) -> list[Value]:
        for linear in linears:
            self._check_format(linear.weight)
        outs = [Value(linear.weight.shape[0]) for linear in linears]

        def build() -> Any:
            projections = [
                self._kernels.Projection(
                    self._matrix(weight, gate),
                    bias.to_floats() if bias else None,
                    residual.buffer if residual else None,
                    out.buffer,
                )
                for (weight, bias), out in zip(linears, outs, strict=True)
            ]
            return self._kernels.project(x.buffer, projections)

        self._note([x, residual] if residual else [x], outs, build)
        return outs

    def _check_format(self, weight: Tensor) -> None:
        if weight.format.name not in self._kernels.FORMATS:
            raise weight.unsupported()

    def _matrix(self, weight: Tensor, gate: Tensor | None = None) -> Any:
        """Packed once, also when it is both the embedding table and the output head."""
        if (weight, gate) not in self._matrices:
            self._matrices[weight, gate] = self._kernels.Matrix(
                self._workers,
                self._arena,
                weight.format.name,
                *weight.shape,
                weight.data,
                gate.data if gate else None,
            )
            for tensor in filter(None, (weight, gate)):
                tensor.release()
                self._on_packed(tensor.size)
        return self._matrices[weight, gate]
