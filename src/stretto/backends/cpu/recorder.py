"""Turns a forward pass into native ops."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from stretto.backends.cpu.shelves import Shelves
from stretto.backends.cpu.watches import Watch
from stretto.backends.ops import (
    Activation,
    DeltaLayer,
    ExpertNetwork,
    Floats,
    Indices,
    Linear,
    Lookup,
    Norm,
    PagedLayer,
    Rope,
    Routing,
    kept_by,
)
from stretto.backends.tape import Tape, Value
from stretto.core.batch import Layout
from stretto.core.errors import ModelError
from stretto.core.settings import EngineSettings
from stretto.weights.model_file import Tensor


class Recorder:
    """Implements `Ops` by taking notes. Weights are repacked when `finish` builds the ops."""

    def __init__(
        self,
        kernels: ModuleType,
        settings: EngineSettings,
        workers: Any,
        on_packed: Callable[[int], object],
        arena: Any = None,
        shelves: Shelves | None = None,
    ) -> None:
        self._shelves = shelves
        self._kernels, self._workers, self._on_packed = kernels, workers, on_packed
        formats = settings.cache_type_k, settings.cache_type_v
        self.pages, self.window_pages = kernels.PageCache(*formats), kernels.PageCache(*formats)
        self.states = kernels.StateCache()
        self.hidden: Value | None = None
        self._tape, self._arena = Tape(), arena or kernels.Arena()
        self._matrices: dict[tuple[Tensor, Tensor | None], Any] = {}
        self._angles: dict[Rope, Value] = {}
        self.layers: dict[PagedLayer, int] = {}
        self._stores: dict[PagedLayer, Callable[[], Any]] = {}
        self._parts: dict[object, int] = {}
        self.watches: list[Watch] = []

    @property
    def layout(self) -> Layout:
        """Known as soon as the forward pass has been recorded."""
        sizes = self.pages.page_bytes, self.window_pages.page_bytes, self.states.state_bytes
        return kept_by(self.layers, *sizes)

    def finish(self, logits: Value) -> list[Any]:
        """Another pass may then be recorded, over the same weights, pages and states."""
        results, self.hidden = [logits, self.hidden or logits], None
        self._angles, self._stores = {}, {}
        return self._tape.finish(self._kernels.Buffer, results)

    def release(self, result: Value) -> None:
        self._tape.release(result)

    def embed(self, table: Tensor, by: Lookup = Lookup.TOKEN) -> Value:
        self._check_format(table)

        def build(out: Any) -> Any:
            return self._kernels.embed(self._matrix(table), self._kernels.Lookup[by.name], out)

        return self._tape.call(build, Value(table.shape[1]))

    def given(self, width: int) -> Value:
        return self._call("given", width)

    def inject(self, x: Value, part: int = 0) -> Value:
        self._tape.effect(self._kernels.inject, x, part)
        return x

    def normalize(self, x: Value, norm: Norm) -> Value:
        weight, epsilon, bias, centered = norm
        arguments = len(weight), epsilon, centered, _values(weight), _values(bias)
        return self._call("normalize", x.width, x, *arguments)

    def project(self, x: Value, *linears: Linear) -> list[Value]:
        return self._project(x, linears)

    def project_onto(self, residual: Value, x: Value, linear: Linear) -> Value:
        return self._project(x, [linear], residual=residual)[0]

    def expand(self, x: Value, activation: Activation, linear: Linear, up: Linear | None) -> Value:
        if up is None:
            return self._project(x, [linear], activation)[0]
        if (linear.weight.format, linear.scale) == (up.weight.format, up.scale):
            return self._project(x, [up], activation, gate=linear)[0]
        gate, factor = self._project(x, [linear, up])
        return self.activate(gate, activation, factor)

    def activate(self, x: Value, activation: Activation, factor: Value | None = None) -> Value:
        kind = self._kernels.Activation[activation.name]
        return self._call("activate", (factor or x).width, x, kind, factor)

    def add(self, x: Value, y: Value) -> Value:
        return self._call("add", x.width, x, y)

    def scale(self, x: Value, factor: float) -> Value:
        return x if factor == 1 else self._call("scale", x.width, x, factor)

    def clamp(self, x: Value, least: float, most: float) -> Value:
        return self._call("clamp", x.width, x, least, most)

    def columns(self, inputs: Sequence[Value], indices: Indices) -> Value:
        starts = np.cumsum([0, *(x.width for x in inputs)])
        breaks = np.flatnonzero((np.diff(indices) != 1) | np.isin(indices[1:], starts)) + 1
        runs = []
        for run in np.split(indices, breaks):
            source = int(starts.searchsorted(run[0], "right")) - 1
            runs.append((source, int(run[0] - starts[source]), len(run)))
        out = Value(len(indices))
        self._tape.note(
            inputs,
            [out],
            lambda: self._kernels.columns([x.buffer for x in inputs], runs, out.buffer),
        )
        return out

    def steer(self, x: Value, block: int) -> Value:
        self._tape.effect(self._kernels.steer, x, block)
        return x

    def rotate(self, x: Value, rope: Rope) -> Value:
        if not len(rope.frequencies) and not rope.growth:
            return x
        if rope not in self._angles:
            stretched = rope.frequencies if rope.stretched is None else rope.stretched
            tables = _values(rope.frequencies), _values(stretched), list(rope.axes)
            shape = rope.adjacent, rope.magnitude, rope.growth, rope.growth_period
            self._angles[rope] = self._call("rotary_angles", 2 * rope.head_size, *tables, *shape)
        pairs = len(rope.frequencies)
        return self._call("rotate", x.width, x, self._angles[rope], pairs, rope.adjacent)

    def attend(
        self,
        q: Value,
        fresh: tuple[Value, Value] | None,
        layer: PagedLayer,
        scale: float,
        sinks: Floats | None = None,
    ) -> Value:
        if fresh:
            self.store(*fresh, layer)
        if layer.causal and not layer.window:
            kept = Value(q.width, buffer=self._kernels.Buffer(q.width))
            self._tape.effect(self._kernels.watch, q, kept.buffer)
            self.watches.append(Watch(layer, self._place(layer)[1], kept, scale, sinks))
        return self._attend(q, layer, scale, sinks)

    def recall(self, q: Value, layer: PagedLayer, scale: float) -> Value:
        return self._attend(q, layer, scale, None, end=layer.first)

    def store(self, keys: Value, values: Value, layer: PagedLayer) -> None:
        arguments = keys, values, *self._place(layer), layer.expires
        self._stores[layer] = self._tape.effect(self._kernels.store, *arguments)

    def previous(self, fresh: Value | None, layer: PagedLayer, width: int) -> Value:
        return self._call("previous", width, fresh, *self._place(layer))

    def convolve(self, x: Value, taps: Tensor) -> Value:
        if taps.shape[1] > self._kernels.MOST_TAPS:
            raise ModelError(f"{taps.name} is too wide a convolution; use another model")
        part = self._part(taps, self._kernels.convolution_floats(*taps.shape))
        return self._call("convolve", x.width, x, _values(taps.to_floats()), self.states, part)

    def delta_rule(self, qkv: Value, decays: Value, strengths: Value, layer: DeltaLayer) -> Value:
        floats = self._kernels.delta_rule_floats(decays.width, layer.key_size, layer.value_size)
        shape = layer.key_size, layer.key_head_of, _values(layer.rates)
        width, place = decays.width * layer.value_size, (self.states, self._part(layer, floats))
        return self._call("delta_rule", width, qkv, decays, strengths, *shape, *place)

    def output_rows(self, x: Value) -> Value:
        return self._select("output_rows", x.width, x)

    def predicting_rows(self, hidden: Value) -> Value:
        self.hidden = hidden
        return self._select("predicting_rows", hidden.width, hidden)

    def route(self, x: Value, logits: Value, routing: Routing) -> Value:
        used, scales, sigmoid, normalized, bias, groups, used_groups = routing
        native = self._kernels.Routing(
            used, sigmoid, normalized, groups, used_groups, _values(bias), _values(scales)
        )
        return self._select("route", x.width, x, logits, native)

    def rows_by_origin(self, x: Value, *, given: bool) -> Value:
        return self._select("rows_by_origin", x.width, x, given)

    def mix(
        self,
        x: Value,
        logits: Value,
        routing: Routing,
        network: ExpertNetwork,
        onto: Value | None = None,
    ) -> Value:
        return self.combine(network(self, self.route(x, logits, routing)), onto)

    def adapted_rows(self, x: Value, adapter: int) -> Value:
        return self._select("adapted_rows", x.width, x, adapter)

    def combine(self, x: Value, residual: Value | None = None) -> Value:
        return self._call("combine", x.width, x, residual)

    def split_heads(self, x: Value, heads: int) -> Value:
        return self._select("split_heads", x.width // heads, x)

    def join_heads(self, x: Value, heads: int) -> Value:
        return self._call("join_heads", x.width * heads, x)

    def _attend(
        self, q: Value, layer: PagedLayer, scale: float, sinks: Floats | None, end: int = 0
    ) -> Value:
        cache, index = self._place(layer)
        sight = self._kernels.Sight(layer.window, layer.causal, layer.first, layer.has_sights, end)
        stored = self._stores.get(layer, lambda: None)  # an earlier stage may have done that

        def build(queries: Any, out: Any) -> Any:
            arguments = stored(), cache, index, sight, scale, _values(sinks)
            return self._kernels.attend(queries, *arguments, out)

        return self._tape.call(build, Value(q.width // layer.key_size * layer.value_size), q)

    def _place(self, layer: PagedLayer) -> tuple[Any, int]:
        if (size := max(layer.key_size, layer.value_size)) > self._kernels.LARGEST_HEAD:
            raise ModelError(f"heads {size} wide are not supported; use another model")
        cache = self.window_pages if layer.expires else self.pages
        if layer not in self.layers:
            self.layers[layer] = cache.add_layer(layer.heads, layer.key_size, layer.value_size)
        return cache, self.layers[layer]

    def _part(self, layer: object, floats: int) -> int:
        if layer not in self._parts:
            self._parts[layer] = self.states.add_part(floats)
        return self._parts[layer]

    def _call(self, op: str, width: int, *arguments: Any) -> Value:
        return self._tape.call(getattr(self._kernels, op), Value(width), *arguments)

    def _select(self, op: str, width: int, x: Value, *arguments: Any) -> Value:
        return self._tape.call(getattr(self._kernels, op), Value(width, base=x), x, *arguments)

    def _project(
        self,
        x: Value,
        linears: Sequence[Linear],
        activation: Activation = Activation.NONE,
        residual: Value | None = None,
        gate: Linear | None = None,
    ) -> list[Value]:
        for linear in linears:
            self._check_format(linear.weight)
        outs = [Value(linear.weight.shape[-2]) for linear in linears]

        def build() -> Any:
            projections = [
                self._kernels.Projection(
                    self._matrix(weight, gate.weight if gate else None),
                    _values(bias),
                    _values(gate.bias if gate else None),
                    scale,
                    self._kernels.Activation[activation.name],
                    residual.buffer if residual else None,
                    out.buffer,
                )
                for (weight, bias, scale), out in zip(linears, outs, strict=True)
            ]
            return self._kernels.project(x.buffer, projections)

        self._tape.note([x, residual] if residual else [x], outs, build)
        return outs

    def _check_format(self, weight: Tensor) -> None:
        if weight.format.name not in self._kernels.FORMATS:
            raise weight.unsupported()

    def _matrix(self, weight: Tensor, gate: Tensor | None = None) -> Any:
        """Packed once, also when it is both the embedding table and the output head."""
        if (weight, gate) not in self._matrices:
            self._matrices[weight, gate] = self._packed(weight, gate)
            for tensor in filter(None, (weight, gate)):
                tensor.release()
                self._on_packed(tensor.size)
        return self._matrices[weight, gate]

    def _packed(self, weight: Tensor, gate: Tensor | None) -> Any:
        if self._shelves and self._shelves.holds(weight):
            return self._shelves.matrix(self._workers, self._arena, weight, gate)
        shape, data = (weight.format.name, weight.shape[-1]), (weight.data, gate and gate.data)
        return self._kernels.Matrix(self._workers, self._arena, *shape, *data)


def _values(array: Floats | None) -> list[float]:
    return [] if array is None else array.ravel().tolist()
