"""Feed-forward networks: dense ones, and mixtures of experts."""

import numpy as np

from stretto.backends.ops import Activation, Ops, Routing, Rows
from stretto.models.projection import expand
from stretto.models.source import Source

_SOFTMAX, _SIGMOID, _SOFTMAX_OF_CHOSEN = 1, 2, 3  # the values of expert_gating_func


class FeedForward:
    """Gate and up may be fused, in that order. With `experts`, it works on routed rows."""

    def __init__(
        self,
        source: Source,
        block: int,
        activation: Activation = Activation.SILU,
        *,
        suffix: str = "",
        experts: tuple[int, ...] = (),
        gated: bool = True,
        scale: float = 1.0,
    ) -> None:
        def name(part: str) -> str:
            return f"blk.{block}.ffn_{part}{suffix}"

        width, hidden = source.width, source.extent(f"{name('down')}.weight", -1)
        if gated and not source.holds(f"{name('gate')}.weight"):
            fused = name("gate_up" if experts else "up")
            self._inputs = source.projection(fused, *experts, 2 * hidden, width).split(
                hidden, hidden
            )
        else:
            parts = ("gate", "up") if gated else ("up",)
            self._inputs = [
                source.projection(name(part), *experts, hidden, width) for part in parts
            ]
        self.down = source.projection(name("down"), *experts, width, hidden).scaled(scale)
        self._activation = activation
        self.weights = [each.linear.weight for each in (*self._inputs, self.down)]

    def __call__(self, ops: Ops[Rows], x: Rows, onto: Rows | None = None) -> Rows:
        return self.down(ops, self.hidden(ops, x), onto)

    def hidden(self, ops: Ops[Rows], x: Rows) -> Rows:
        return expand(ops, x, self._activation, *self._inputs)


class Experts:
    """Routed experts, beside any shared one. The file's keys win over the family's defaults."""

    def __init__(
        self,
        source: Source,
        block: int,
        activation: Activation = Activation.SILU,
        *,
        sigmoid: bool = False,
        normalized: bool = True,
        scale: float = 1.0,
    ) -> None:
        name, count = f"blk.{block}", source.count("expert_count")
        if source.holds(f"{name}.ffn_down.0.weight"):
            raise source.unsupported("a tensor for each expert, the layout of before April 2024")
        self.router = source.projection(f"{name}.ffn_gate_inp", count, source.width)
        self._experts = FeedForward(source, block, activation, suffix="_exps", experts=(count,))
        self._routing = _routing(source, name, sigmoid, normalized, scale)
        self._shared = self._shared_gate = None
        if source.holds(f"{name}.ffn_down_shexp.weight") or source.has("expert_shared_count"):
            self._shared = FeedForward(source, block, activation, suffix="_shexp", scale=scale)
            if source.holds(f"{name}.ffn_gate_inp_shexp.weight"):
                self._shared_gate = source.projection(f"{name}.ffn_gate_inp_shexp", 1, source.width)

    def __call__(self, ops: Ops[Rows], x: Rows, onto: Rows | None = None) -> Rows:
        if self._shared:
            hidden = self._shared.hidden(ops, x)
            if self._shared_gate:
                hidden = ops.activate(self._shared_gate(ops, x), Activation.SIGMOID, hidden)
            onto = self._shared.down(ops, hidden, onto)
        return self.mix(ops, x, self.router(ops, x), onto)

    def mix(self, ops: Ops[Rows], x: Rows, logits: Rows, onto: Rows | None = None) -> Rows:
        return ops.mix(x, logits, self._routing, self._experts, onto)


def dense_or_experts(
    source: Source,
    block: int,
    *,
    sigmoid: bool = False,
    normalized: bool = True,
    scale: float = 1.0,
) -> FeedForward | Experts:
    if source.holds(f"blk.{block}.ffn_gate_inp.weight"):
        return Experts(source, block, sigmoid=sigmoid, normalized=normalized, scale=scale)
    return FeedForward(source, block, scale=scale)


def _routing(source: Source, name: str, sigmoid: bool, normalized: bool, scale: float) -> Routing:
    count, used = source.count("expert_count"), source.count("expert_used_count")
    groups = source.amount("expert_group_count") or 1
    used_groups = source.count("expert_group_used_count") if groups > 1 else 1
    if count % groups or used_groups > groups or used > count // groups * used_groups:
        raise source.file.corrupt(
            f"{used} of {count} experts, from {used_groups} of {groups} groups"
        )
    gating = source.amount("expert_gating_func") or (_SIGMOID if sigmoid else _SOFTMAX)
    if gating > _SOFTMAX_OF_CHOSEN:
        raise source.unsupported(f"the expert gating function {gating}")
    scale *= source.number("expert_weights_scale", 0.0) or 1.0
    own_scales = source.optional_floats(f"{name}.ffn_down_exps.scale", count)
    return Routing(
        used,
        (np.ones(count, np.float32) if own_scales is None else own_scales) * scale,
        gating == _SIGMOID,
        gating == _SOFTMAX_OF_CHOSEN or source.flag("expert_weights_norm", default=normalized),
        source.optional_floats(f"{name}.exp_probs_b.bias", count),
        groups,
        used_groups,
    )
