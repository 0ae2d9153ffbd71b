"""Turns a forward pass into closures, each of which launches an op's kernels for a step."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stretto.backends.cuda.attention import Attention
from stretto.backends.cuda.device import Address, Launch, Struct, both, by_thread, by_warp
from stretto.backends.cuda.groups import Groups
from stretto.backends.cuda.matrices import Matrices
from stretto.backends.cuda.memory import Arena
from stretto.backends.cuda.plan import Op, Plan, Recording, Replay
from stretto.backends.cuda.pools import Pools
from stretto.backends.cuda.products import Factor, Part, Products
from stretto.backends.cuda.tables import Needs, Rows, Step
from stretto.backends.cuda.values import Storage, Turning, Value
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
)
from stretto.backends.tape import Tape
from stretto.weights.model_file import Tensor

_LONGEST_FOR_A_WARP = 256  # of what is normalized
_ABSENT = None, 0  # an `In`


class Watch(NamedTuple):
    layer: PagedLayer
    queries: Value
    scale: float
    sinks: Floats | None


class Recorder:
    """Implements `Ops`. Weights go to the device as they are met."""

    def __init__(self, arena: Arena, pools: Pools, matrices: Matrices) -> None:
        self._arena, self._launch, self._constant = arena, arena.device.launch, arena.constant
        self._pools, self._matrices, self._products = pools, matrices, Products(arena)
        self.attention, self._tape = Attention(arena, pools), Tape()
        self._begin()

    def _begin(self) -> None:
        self.hidden: Value | None = None
        self.watches: list[Watch] = []
        self._angles: dict[Rope, Value] = {}
        self._needs, self._replays = Needs(), list[Replay]()

    def finish(self, result: Value, *last: Op) -> Plan:
        """Another pass may then be recorded, over the same weights, pages and states."""
        results = [result, self.hidden or result]
        self._note(results, [], lambda step: None)
        ops = self._tape.finish(lambda width: Storage(self._arena), results)
        recording = Recording([*ops, *last], self._replays, self._needs)
        self._begin()
        return Plan(self._arena, self._pools, self.attention, recording)

    def release(self, result: Value) -> None:
        self._tape.release(result)

    def embed(self, table: Tensor, by: Lookup = Lookup.TOKEN) -> Value:
        matrix = self._matrices[table]
        out = Value(matrix.columns)
        return self._each(f"Embed<{matrix.layout}>", out, out.rows, matrix.struct, by.value)

    def given(self, width: int) -> Value:
        return self._each("Inject", Value(width), Rows(), (None, width), 0)

    def inject(self, x: Value, part: int = 0) -> Value:
        out = _like(x, base=x, is_base=lambda step: not step.has_given)
        return self._each("Inject", out, x.rows, x, part)

    def normalize(self, x: Value, norm: Norm) -> Value:
        out, size = _like(x), len(norm.weight)
        tables = self._constant(norm.weight), self._constant(norm.bias)

        def op(step: Step) -> None:
            count = step.count(x.rows) * x.width // size
            shape = size, count, norm.centered, float(norm.epsilon)
            arguments = x.floats(step), *tables, out.as_output(step), *shape
            if size > _LONGEST_FOR_A_WARP:
                self._launch(Launch("Normalize<true>", count, arguments))
            else:
                self._launch(by_warp("Normalize<false>", count, *arguments))

        return self._note([x], [out], op)[0]

    def project(self, x: Value, *linears: Linear) -> list[Value]:
        return self._project(x, [self._part(x, linear) for linear in linears])

    def project_onto(self, residual: Value, x: Value, linear: Linear) -> Value:
        return self._project(x, [self._part(x, linear)._replace(residual=residual)])[0]

    def expand(self, x: Value, activation: Activation, linear: Linear, up: Linear | None) -> Value:
        if up and up.weight.format != linear.weight.format:
            gate, factor = self.project(x, linear, up)
            return self.activate(gate, activation, factor)
        part = self._part(x, up or linear)._replace(activation=activation)
        return self._project(x, [part._replace(gate=self._factor(linear)) if up else part])[0]

    def activate(self, x: Value, activation: Activation, factor: Value | None = None) -> Value:
        return self._each("Activate", _like(factor or x), x, factor or _ABSENT, activation.value)

    def add(self, x: Value, y: Value) -> Value:
        return self._each("Add", _like(x), x, y)

    def scale(self, x: Value, factor: float) -> Value:
        return x if factor == 1 else self._each("Scale", _like(x), x, float(factor))

    def clamp(self, x: Value, least: float, most: float) -> Value:
        return self._each("Clamp", _like(x), x, float(least), float(most))

    def columns(self, inputs: Sequence[Value], indices: Indices) -> Value:
        starts = np.cumsum([0, *(x.width for x in inputs)])
        sources = starts.searchsorted(indices, "right") - 1
        table = self._constant(np.stack([sources, indices - starts[sources]], axis=1), np.int32)
        out = Value(len(indices), rows=inputs[0].rows)
        return self._each(f"Columns<{len(inputs)}>", out, *inputs, table)

    def steer(self, x: Value, block: int) -> Value:
        out = _like(x, base=x, is_base=lambda step: not step.has_steering)
        return self._each("Steer", out, x.rows, x, block)

    def rotate(self, x: Value, rope: Rope) -> Value:
        if not (pairs := len(rope.frequencies)) and not rope.growth:
            return x
        if rope not in self._angles:
            stretched = rope.frequencies if rope.stretched is None else rope.stretched
            axes = self._constant(list(rope.axes) or [0] * pairs, np.int32)
            tables = self._constant(rope.frequencies), self._constant(stretched), axes
            shape = pairs, rope.growth_period, float(rope.magnitude), float(rope.growth)
            self._angles[rope] = self._each("Angles", Value(2 * pairs + 1), Rows(), *tables, *shape)
        out = _like(x, turning=Turning(x, self._angles[rope], rope))

        def op(step: Step) -> None:
            if out.is_read:
                self._launch(out.filled(step, "Turned", *out.as_turned(step)))

        return self._note(out.turned_from, [out], op)[0]

    def attend(
        self,
        q: Value,
        fresh: tuple[Value, Value] | None,
        layer: PagedLayer,
        scale: float,
        sinks: Floats | None = None,
    ) -> Value:
        if layer.causal and not layer.window:
            self.watches.append(Watch(layer, self._watched(q), scale, sinks))
        return self._attend(q, fresh, layer, scale, self._constant(sinks), 0)

    def recall(self, q: Value, layer: PagedLayer, scale: float) -> Value:
        return self._attend(q, None, layer, scale, None, layer.first)

    def store(self, keys: Value, values: Value, layer: PagedLayer) -> None:
        storing = self._storing(keys, values, layer)
        self._note([*keys.turned_from, values], [], lambda step: self._launch(storing(step)))

    def previous(self, fresh: Value | None, layer: PagedLayer, width: int) -> Value:
        self._use(layer)
        if fresh:
            storing = self._storing(fresh, fresh, layer, layer.heads * layer.key_size)
            self._note([fresh], [], lambda step: self._launch(storing(step)))
        formula, out = self._pools.kernel("Previous"), Value(width)
        return self._each(formula, out, lambda step: self._pools.layer(layer), out.rows)

    def convolve(self, x: Value, taps: Tensor) -> Value:
        out, weights, count = _like(x), self._constant(taps.to_floats()), taps.shape[1]
        self._recur(taps, (count - 1) * x.width, x)

        def arguments(step: Step) -> Struct:
            return step.rows(x.rows), x.as_input(step), self._pools.state(taps), weights, count

        def keeping(step: Step, paths: Struct) -> Launch:
            return by_thread("KeepInputs", paths[-1] * x.width, arguments(step), paths)

        def op(step: Step) -> None:
            convolving = out.filled(step, "Convolve", *arguments(step))
            self._launch(both(convolving, keeping(step, step.paths)))

        self._replays.append(lambda step, paths: self._launch(keeping(step, paths)))
        return self._note([x], [out], op)[0]

    def delta_rule(self, qkv: Value, decays: Value, strengths: Value, layer: DeltaLayer) -> Value:
        out, inputs = Value(decays.width * layer.value_size), (qkv, decays, strengths)
        tables = self._constant(layer.key_head_of, np.int32), self._constant(layer.rates)
        self._recur(layer, out.width * layer.key_size, *inputs)

        def along(step: Step, paths: Struct) -> None:
            read = step.rows(out.rows), paths, *(x.as_input(step) for x in inputs)
            arguments = *read, self._pools.state(layer), *tables, out.as_output(step)
            self._launch(by_warp(f"DeltaRule<{layer.key_size}>", paths[-1] * out.width, *arguments))

        self._replays.append(along)
        return self._note(inputs, [out], lambda step: along(step, step.paths))[0]

    def output_rows(self, x: Value) -> Value:
        return self._select(x, "outputs")

    def predicting_rows(self, hidden: Value) -> Value:
        self.hidden = hidden
        return self._select(hidden, "predicting")

    def rows_by_origin(self, x: Value, *, given: bool) -> Value:
        return self._select(x, "given" if given else "looked up")

    def route(self, x: Value, logits: Value, routing: Routing) -> Value:
        groups = Groups(self._arena, logits.width, routing.used)
        tables = self._constant(routing.scales), self._constant(routing.bias)
        rules = routing.sigmoid, routing.normalized, routing.groups, routing.used_groups
        out = Value(x.width, rows=x.rows._replace(groups=groups))

        def op(step: Step) -> None:
            tokens, rows = step.count(x.rows), step.count(out.rows)
            choices = groups.chosen.reserve(4 * rows), groups.weights.reserve(4 * rows)
            arguments = logits.floats(step), *tables, *choices, routing.used, *rules
            self._launch(Launch(f"Route<{groups.count}>", tokens, arguments))
            repeating = out.filled(step, "Gather", x.as_input(step), None, routing.used)
            self._launch(both(groups.sort(rows, choices[0]), repeating))

        return self._note([x, logits], [out], op)[0]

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
        """All rows, since the products are small. `combine` gives the others no weight."""
        out = Value(x.width, x, rows=x.rows._replace(adapter=adapter), is_base=lambda step: True)
        return self._note([x], [out], lambda step: None)[0]

    def combine(self, x: Value, residual: Value | None = None) -> Value:
        adapter, groups, inputs = x.rows.adapter, x.rows.groups, (x, residual or _ABSENT)
        if adapter < 0:
            assert groups
            out = Value(x.width, rows=x.rows._replace(groups=None))
            weights = groups.weights
            return self._each("AddExperts", out, *inputs, lambda _: weights.address, groups.repeats)
        out = Value(x.width, residual, rows=x.rows._replace(adapter=-1))
        out.is_base = lambda step: bool(residual) and not step.count(x.rows)
        return self._each(
            "AddAdapted", out, *inputs, out.rows, lambda step: step.adapter_weights(adapter)
        )

    def split_heads(self, x: Value, heads: int) -> Value:
        groups = Groups(self._arena, heads, heads)
        out = Value(x.width // heads, rows=x.rows._replace(groups=groups))

        def op(step: Step) -> None:
            copying = out.filled(step, "Scale", (x.floats(step), out.width), 1.0)
            self._launch(both(groups.sort(step.count(out.rows), None), copying))

        return self._note([x], [out], op)[0]

    def join_heads(self, x: Value, heads: int) -> Value:
        out = Value(x.width * heads, rows=x.rows._replace(groups=None))

        def op(step: Step) -> None:
            self._launch(out.filled(step, "Scale", (x.floats(step), out.width), 1.0))

        return self._note([x], [out], op)[0]

    def _note(self, reads: Sequence[Value], writes: list[Value], op: Op) -> list[Value]:
        for value in reads:
            value.is_read = True
        self._tape.note(reads, writes, lambda: op)
        return writes

    def _each(self, formula: str, out: Value, *arguments: Any) -> Value:
        """A Value becomes an `In`, Rows their tables, and a function of the step its result."""

        def op(step: Step) -> None:
            if not out.is_base(step):
                self._launch(out.filled(step, formula, *(_in(step, each) for each in arguments)))

        return self._note([each for each in arguments if isinstance(each, Value)], [out], op)[0]

    def _select(self, x: Value, name: str) -> Value:
        rows = x.rows._replace(selection=(*x.rows.selection, name))
        self._needs.selections[rows.selection] = None
        out = Value(x.width, x, rows=rows)
        out.is_base = lambda step: step.count(rows) == step.count(x.rows)
        return self._each("Gather", out, x, lambda step: step.sources(rows), 1)

    def _watched(self, q: Value) -> Value:
        chosen = self._select(q.turned_from[0], "watched")
        turning = q.turning and q.turning._replace(source=chosen)
        turned = _like(chosen, turning=turning) if turning else chosen
        kept = _like(chosen, own=Storage(self._arena), outlasts=lambda step: True)

        def op(step: Step) -> None:
            self._launch(kept.filled(step, "Turned", *turned.as_turned(step)))

        return self._note(turned.turned_from, [kept], op)[0]

    def _factor(self, linear: Linear) -> Factor:
        weight, bias, scale = linear
        return Factor(self._matrices[weight], self._constant(bias), float(scale))

    def _part(self, x: Value, linear: Linear) -> Part:
        factor = self._factor(linear)
        return Part(Value(factor.matrix.rows, rows=x.rows), factor)

    def _project(self, x: Value, parts: list[Part]) -> list[Value]:
        source: Value | None = x
        while source:
            source.is_multiplied, source = True, source.base
        reads = [x, *(part.residual for part in parts if part.residual)]
        outs = [part.out for part in parts]
        return self._note(reads, outs, lambda step: self._products.run(step, x, parts))

    def _use(self, layer: PagedLayer) -> None:
        self._pools.add_layer(layer)
        self._needs.pages |= not layer.expires
        self._needs.window_pages |= layer.expires

    def _storing(
        self, keys: Value, values: Value, layer: PagedLayer, first_value: int = 0
    ) -> Callable[[Step], Launch]:
        self._use(layer)
        return lambda step: self.attention.store(
            self._pools.layer(layer), keys.as_turned(step), values.as_input(step), first_value
        )

    def _attend(
        self,
        q: Value,
        fresh: tuple[Value, Value] | None,
        layer: PagedLayer,
        scale: float,
        sinks: Address | None,
        end: int,
    ) -> Value:
        self._use(layer)
        out = Value(q.width // layer.key_size * layer.value_size, rows=q.rows)
        storing = self._storing(*fresh, layer) if fresh else lambda step: None
        reads = [*q.turned_from, *((*fresh[0].turned_from, fresh[1]) if fresh else ())]

        def op(step: Step) -> None:
            self.attention.attend(step, q, out, layer, float(scale), sinks, end, storing(step))

        return self._note(reads, [out], op)[0]

    def _recur(self, part: DeltaLayer | Tensor, floats: int, *inputs: Value) -> None:
        """The inputs are kept for `accept`."""
        self._pools.states.add(part, 4 * floats)
        self._needs.states = True
        for value in inputs:
            source: Value | None = value
            while source:
                source.own, source.outlasts = Storage(self._arena), lambda step: step.has_drafts
                source = source.base


def _like(x: Value, **fields: Any) -> Value:
    return Value(x.width, rows=x.rows, **fields)


def _in(step: Step, argument: Any) -> Any:
    if isinstance(argument, Value):
        return argument.as_input(step)
    if isinstance(argument, Rows):
        return step.rows(argument)
    return argument(step) if callable(argument) else argument
