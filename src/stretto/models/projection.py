"""A matrix together with the adapters that change it, so that no family has to think of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stretto.backends.ops import Activation, Floats, Linear, Ops, Rows
from stretto.models.lora import LowRank


@dataclass(frozen=True)
class Projection:
    linear: Linear
    low_ranks: Sequence[LowRank] = ()

    def __call__(self, ops: Ops[Rows], x: Rows, onto: Rows | None = None) -> Rows:
        if onto is None:
            return project(ops, x, self)[0]
        return self.adapt(ops, ops.project_onto(onto, x, self.linear), x)

    def adapt(self, ops: Ops[Rows], y: Rows, x: Rows) -> Rows:
        for low_rank in self.low_ranks:
            y = low_rank.add(ops, y, x)
        return y

    def scaled(self, factor: float) -> "Projection":
        return self._changed(lambda linear: linear._replace(scale=linear.scale * factor))

    def biased(self, bias: Floats) -> "Projection":
        """The bias is added after the scale so far."""
        return Projection(self.linear._replace(bias=bias / self.linear.scale), self.low_ranks)

    def split(self, *counts: int) -> list["Projection"]:
        """For a fused matrix: its first outputs, its next, and so on."""
        return [self._part(sum(counts[:index]), count) for index, count in enumerate(counts)]

    def _part(self, first: int, count: int) -> "Projection":
        def part(linear: Linear) -> Linear:
            bias = None if linear.bias is None else linear.bias[..., first : first + count]
            return Linear(linear.weight.part(first, count), bias, linear.scale)

        return self._changed(part)

    def _changed(self, change: Callable[[Linear], Linear]) -> "Projection":
        return Projection(change(self.linear), [r._replace(b=change(r.b)) for r in self.low_ranks])


def project(ops: Ops[Rows], x: Rows, *projections: Projection) -> list[Rows]:
    """Several products of one input, in one pass."""
    products = ops.project(x, *(projection.linear for projection in projections))
    return [each.adapt(ops, y, x) for each, y in zip(projections, products, strict=True)]


def expand(
    ops: Ops[Rows], x: Rows, activation: Activation, gate: Projection, up: Projection | None = None
) -> Rows:
    """activation(gate(x)) * up(x), in one op unless an adapter comes between."""
    if not (gate.low_ranks or (up and up.low_ranks)):
        return ops.expand(x, activation, gate.linear, up.linear if up else None)
    gating, *factor = project(ops, x, *filter(None, (gate, up)))
    return ops.activate(gating, activation, *factor)
