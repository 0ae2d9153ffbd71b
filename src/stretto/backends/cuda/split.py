"""Records a network some of whose matrices stay on the host.

Their products are recorded twice: for the CPU, and for large steps, which stream them to the GPU.
Pages, states and all other ops stay on the GPU.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from stretto.backends.cuda.experts import Rack, SplitExperts
from stretto.backends.cuda.host import Host, OnHost, Part, is_streamed
from stretto.backends.cuda.matrices import Matrices, Matrix
from stretto.backends.cuda.memory import Arena, Buffer
from stretto.backends.cuda.plan import HostWork, Op
from stretto.backends.cuda.pools import Pools
from stretto.backends.cuda.products import Factor
from stretto.backends.cuda.recorder import Recorder
from stretto.backends.cuda.tables import Step
from stretto.backends.cuda.values import Value
from stretto.backends.ops import Activation, ExpertNetwork, Linear, Routing
from stretto.core.placement import Choices, Shelf

Condition = Callable[[Step], bool]


class SplitRecorder(Recorder):
    def __init__(self, arena: Arena, pools: Pools, matrices: Matrices, host: Host) -> None:
        super().__init__(arena, pools, matrices)
        self._host, self._results = host, Buffer(arena)
        self._condition: Condition | None = None  # of the ops that are being recorded
        self._experts: SplitExperts | None = None  # likewise
        self._shelved: dict[int, SplitExperts] = {}

    def choices(self) -> Choices:
        counts = {block: experts.counts.tolist() for block, experts in self._shelved.items()}
        return Choices(counts, sum(experts.misses for experts in self._shelved.values()))

    def project(self, x: Value, *linears: Linear) -> list[Value]:
        return self._either(lambda ops, x: ops.project(x, *linears), [x], linears)

    def project_onto(self, residual: Value, x: Value, linear: Linear) -> Value:
        inputs = [residual, x]
        return self._either(lambda ops, *x: [ops.project_onto(*x, linear)], inputs, [linear])[0]

    def expand(self, x: Value, activation: Activation, linear: Linear, up: Linear | None) -> Value:
        both = [linear, up or linear]
        return self._either(lambda ops, x: [ops.expand(x, activation, linear, up)], [x], both)[0]

    def mix(
        self,
        x: Value,
        logits: Value,
        routing: Routing,
        network: ExpertNetwork,
        onto: Value | None = None,
    ) -> Value:
        if not self._host.holds(first := network.weights[0]):
            return super().mix(x, logits, routing, network, onto)
        shelves = (each for each in self._host.shelves.items() if first.name in each[1].tensors)
        block, shelf = next(shelves, (-1, Shelf(frozenset(), (), 0)))
        rack = Rack(self._arena, self._matrices, network.weights, shelf)
        routed = self.route(x, logits, routing)
        assert routed.rows.groups
        experts = SplitExperts(self._arena, self._host, rack, network, x, routed.rows.groups)
        if block >= 0:
            self._shelved[block] = experts

        self._note([x], [], HostWork(experts.divide))
        with self._only_if(lambda step: rack.size > 0 or experts.is_streamed(step), experts):
            results = network(self, routed)
        mixed = self.combine(results, onto)
        self._note([], [], HostWork(experts.run_cold))
        out = Value(x.width, rows=x.rows)
        return self._each("Add", out, mixed, lambda step: (experts.sums.address, x.width))

    def _either(self, part: Part, inputs: list[Value], linears: Sequence[Linear]) -> list[Value]:
        if self._condition or not any(self._host.holds(linear.weight) for linear in linears):
            return part(super(), *inputs)
        rows, device = inputs[0].rows, self._arena.device
        with self._only_if(lambda step: is_streamed(step.count(rows))):
            outs: list[Value] = part(super(), *inputs)
        width = sum(out.width for out in outs)
        on_host = OnHost(self._host, part, [x.width for x in inputs], width)

        def compute(step: Step) -> None:
            if (count := step.count(rows)) and not is_streamed(count):
                arrays = (x.download(device, step, 0, count) for x in inputs)
                self._results.fill(on_host(step, step.tokens_of(rows), *arrays))

        def spread(step: Step) -> None:
            address = self._results.address
            for out in () if is_streamed(step.count(rows)) else outs:
                self._launch(out.filled(step, "Scale", (address, width), 1.0))
                address += 4 * out.width

        self._note(inputs, [], HostWork(compute))
        self._note(outs, [], spread)
        return outs

    @contextmanager
    def _only_if(self, condition: Condition, experts: SplitExperts | None = None) -> Iterator[None]:
        self._condition, self._experts = condition, experts
        yield
        self._condition = self._experts = None

    def _note(self, reads: Sequence[Value], writes: list[Value], op: Op) -> list[Value]:
        if condition := self._condition:
            return super()._note(reads, writes, lambda step: op(step) if condition(step) else None)
        return super()._note(reads, writes, op)

    def _factor(self, linear: Linear) -> Factor:
        weight, bias, scale = linear
        if not self._host.holds(weight):
            return super()._factor(linear)
        experts = self._experts

        def fetch(step: Step, place: int) -> Matrix:
            held = experts.matrix(weight, step) if experts else None
            return held or self._matrices.stream(weight, place)

        return Factor(self._matrices.describe(weight), self._constant(bias), float(scale), fetch)
