"""The ops, computed at once for one batch."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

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
from stretto.backends.reference import formulas
from stretto.backends.reference.formulas import Array
from stretto.core.batch import GIVEN, NEVER, PAGE_TOKENS, Resident, Span
from stretto.weights.model_file import Tensor

Slots = defaultdict[int, dict[Any, Any]]


@dataclass
class Memory:
    """A page maps (layer, slot) to a key and a value. A state maps a layer to its part."""

    pages: Slots = field(default_factory=lambda: defaultdict(dict))
    windows: Slots = field(default_factory=lambda: defaultdict(dict))
    states: Slots = field(default_factory=lambda: defaultdict(dict))


class Tag(NamedTuple):
    """Which token a row belongs to; and, in a selection, which row it came from."""

    span: Span
    position: int
    source: int = 0
    group: int = 0
    weight: float = 1.0

    @property
    def places(self) -> Array:
        if (given := self.span.given) and given.places is not None:
            return np.asarray(given.places[self.position - self.span.start])
        return np.full(3, self.position - self.span.lag)


@dataclass
class Rows:
    values: Floats
    tags: list[Tag]
    parent: "Rows | None" = None

    def like(self, values: Any) -> "Rows":
        return replace(self, values=np.asarray(values, np.float32))

    def select(self, picks: Sequence[tuple[int, int, float]]) -> "Rows":
        """Each pick is a row, a group and a weight."""
        tags = [self.tags[row]._replace(source=row, group=g, weight=w) for row, g, w in picks]
        return Rows(self.values[[tag.source for tag in tags]], tags, self)

    def where(self, weigh: Callable[[Tag], float]) -> "Rows":
        return self.select([(i, t.group, w) for i, t in enumerate(self.tags) if (w := weigh(t))])

    def map(self, width: int, compute: Callable[..., Array], *others: "Rows") -> "Rows":
        """compute(tag, row, other rows) for each row in turn."""
        rows = map(compute, self.tags, self.values, *(other.values for other in others))
        return self.like(np.reshape(list(rows), (len(self.tags), width)))

    @property
    def width(self) -> int:
        return int(self.values.shape[1])


class Watched(NamedTuple):
    layer: PagedLayer
    queries: Floats
    sinks: Floats | None


class Step:
    def __init__(
        self, weights: Callable[[Tensor], Floats], memory: Memory, spans: Sequence[Span]
    ) -> None:
        self.weights, self.memory = weights, memory
        self.tags = [Tag(span, span.start + i) for span in spans for i in range(len(span.tokens))]
        self.hidden = np.zeros((0, 0), np.float32)
        self.watched: list[Watched] = []

    def embed(self, table: Tensor, by: Lookup = Lookup.TOKEN) -> Rows:
        def entry(tag: Tag) -> int:
            span, position = tag[:2]
            if by is Lookup.SEGMENT:
                return int(position >= span.traits.second_segment and table.shape[0] > 1)
            token = max(span.tokens[position - span.start], 0)
            if by is Lookup.NEAREST_TOKEN:
                return min(token, table.shape[0] - 1)
            return token if by is Lookup.TOKEN else int(tag.places[0])

        return Rows(self.weights(table)[[*map(entry, self.tags)]], self.tags)

    def given(self, width: int) -> Rows:
        return self.inject(Rows(np.zeros((len(self.tags), width), np.float32), self.tags))

    def inject(self, x: Rows, part: int = 0) -> Rows:
        def injected(tag: Tag, row: Array) -> Array:
            span, index = tag.span, tag.position - tag.span.start
            if not span.given or span.tokens[index] != GIVEN:
                return row
            parts = span.given.values[span.tokens[:index].count(GIVEN)].reshape(-1, x.width)
            return row if part >= len(parts) else parts[part] + row * bool(part)

        return x.map(x.width, injected)

    def normalize(self, x: Rows, norm: Norm) -> Rows:
        return x.like(formulas.normalize(x.values, norm))

    def project(self, x: Rows, *linears: Linear) -> list[Rows]:
        return [self._product(x, linear) for linear in linears]

    def _product(self, x: Rows, linear: Linear) -> Rows:
        weights = self.weights(linear.weight).reshape(-1, *linear.weight.shape[-2:])
        groups = np.array([tag.group for tag in x.tags], int)
        out = np.zeros((len(groups), weights.shape[1]), np.float32)
        for group, matrix in enumerate(weights):
            out[groups == group] = x.values[groups == group] @ matrix.T
        if linear.bias is not None:
            out += linear.bias.reshape(len(weights), -1)[groups]
        return x.like(out * linear.scale)

    def project_onto(self, residual: Rows, x: Rows, linear: Linear) -> Rows:
        return self.add(residual, *self.project(x, linear))

    def expand(self, x: Rows, activation: Activation, linear: Linear, up: Linear | None) -> Rows:
        gate, *factor = self.project(x, *filter(None, (linear, up)))
        return self.activate(gate, activation, *factor)

    def activate(self, x: Rows, activation: Activation, factor: Rows | None = None) -> Rows:
        factors = factor.values if factor else np.ones_like(x.values)
        gates = np.repeat(x.values, factors.shape[1] // x.width, axis=1)
        return x.like(formulas.activate(activation, gates, factors))

    def add(self, x: Rows, y: Rows) -> Rows:
        return x.like(x.values + y.values)

    def scale(self, x: Rows, factor: float) -> Rows:
        return x.like(x.values * factor)

    def clamp(self, x: Rows, least: float, most: float) -> Rows:
        return x.like(x.values.clip(least, most))

    def columns(self, inputs: Sequence[Rows], indices: Indices) -> Rows:
        return inputs[0].like(np.hstack([x.values for x in inputs])[:, indices])

    def steer(self, x: Rows, block: int) -> Rows:
        def steered(tag: Tag, row: Array) -> Array:
            pushes = np.frombuffer(tag.span.traits.steering, np.float32).reshape(-1, x.width)
            return row + pushes[block] if block < len(pushes) else row

        return x.map(x.width, steered)

    def rotate(self, x: Rows, rope: Rope) -> Rows:
        def turned(tag: Tag, row: Array) -> Array:
            return formulas.rotate(row, rope, tag.places, stretched=tag.span.traits.stretched)

        return x.map(x.width, turned)

    def attend(
        self,
        q: Rows,
        fresh: tuple[Rows, Rows] | None,
        layer: PagedLayer,
        scale: float,
        sinks: Floats | None = None,
    ) -> Rows:
        if fresh:
            self.store(*fresh, layer)
        if layer.causal and not layer.window:
            kept = self.output_rows(q).where(lambda tag: tag.span.watched)
            self.watched.append(Watched(layer, kept.values * np.float32(scale), sinks))

        latest: dict[tuple[int, range], tuple[Array, Array]] = {}  # an encoder's rows share it

        def gathered(span: Span, seen: range) -> tuple[Array, Array]:
            view = span.resident if span.resident and not layer.expires else Resident((), 0)
            resident = [at for at in seen if view.has(at // PAGE_TOKENS)]
            biases = np.float32(view.stress) * np.isin(
                np.array(resident) // PAGE_TOKENS, view.stressed
            )
            return np.stack([self._stored(layer, span, at) for at in resident], axis=1), biases

        def attended(tag: Tag, query: Array) -> Array:
            span, own = tag[:2]
            first, end = layer.first, own + 1 if layer.causal else span.start + len(span.tokens)
            if layer.has_sights and span.given and span.given.sights is not None:
                begin, end = span.given.sights[own - span.start].tolist()
                first = max(first, begin)
            reach = layer.window or NEVER
            seen = range(
                max(first, own + 1 - reach), end if layer.causal else min(end, own + reach)
            )
            if (key := (id(span), seen)) not in latest:
                latest.clear()
                latest[key] = gathered(span, seen)
            both, biases = latest[key]
            keys, values = np.split(both, [layer.key_size], axis=-1)
            return formulas.attend(query * scale, keys, values, sinks, biases)

        return q.map(q.width // layer.key_size * layer.value_size, attended)

    def store(self, keys: Rows, values: Rows, layer: PagedLayer) -> None:
        for tag, *pair in zip(keys.tags, keys.values, values.values, strict=True):
            both = np.hstack([part.reshape(layer.heads, -1) for part in pair])
            self._page(layer, *tag[:2])[layer, tag.position % PAGE_TOKENS] = both

    def recall(self, q: Rows, layer: PagedLayer, scale: float) -> Rows:
        def recalled(tag: Tag, query: Array) -> Array:
            both = np.stack([self._stored(layer, tag.span, at) for at in range(layer.first)], 1)
            keys, values = np.split(both, [layer.key_size], axis=-1)
            return formulas.attend(query * scale, keys, values, None, np.zeros(layer.first))

        return q.map(q.width // layer.key_size * layer.value_size, recalled)

    def previous(self, fresh: Rows | None, layer: PagedLayer, width: int) -> Rows:
        for tag, row in zip(self.tags, fresh.values if fresh else (), strict=False):
            self._page(layer, *tag[:2])[layer, tag.position % PAGE_TOKENS] = row
        rows = [
            self._stored(layer, span, position - 1) if position else np.zeros(width)
            for span, position, *_ in self.tags
        ]
        return Rows(np.array(rows, np.float32), self.tags)

    def _page(self, layer: PagedLayer, span: Span, position: int) -> dict[Any, Any]:
        if layer.expires:
            return self.memory.windows[span.window_pages[position // PAGE_TOKENS]]
        return self.memory.pages[span.pages[position // PAGE_TOKENS]]

    def _stored(self, layer: PagedLayer, span: Span, position: int) -> Array:
        return np.asarray(self._page(layer, span, position)[layer, position % PAGE_TOKENS])

    def convolve(self, x: Rows, taps: Tensor) -> Rows:
        def convolved(tag: Tag, row: Array) -> Array:
            recent = np.vstack([self._state(tag, taps, (taps.shape[1] - 1, x.width)), row])
            self.memory.states[tag.span.new_state][taps] = recent[1:]
            total = np.sum(recent * self.weights(taps).T, axis=0)
            return np.asarray(total * formulas.sigmoid(total))

        return x.map(x.width, convolved)

    def delta_rule(self, qkv: Rows, decays: Rows, strengths: Rows, layer: DeltaLayer) -> Rows:
        def read(tag: Tag, row: Array, decay: Array, strength: Array) -> Array:
            state = self._state(tag, layer, (decays.width, layer.key_size, layer.value_size))
            out, state = formulas.delta_rule(state, row, decay, strength, layer)
            self.memory.states[tag.span.new_state][layer] = state
            return out

        return qkv.map(decays.width * layer.value_size, read, decays, strengths)

    def _state(self, tag: Tag, layer: object, shape: tuple[int, ...]) -> Array:
        """The layer's state before that token."""
        span = tag.span
        if tag.position == 0:
            return np.zeros(shape, np.float32)
        state = span.old_state if tag.position == span.start else span.new_state
        return np.asarray(self.memory.states[state][layer])

    def output_rows(self, x: Rows) -> Rows:
        return x.where(lambda t: t.position >= t.span.start + len(t.span.tokens) - t.span.outputs)

    def predicting_rows(self, hidden: Rows) -> Rows:
        self.hidden = hidden.values
        return hidden.where(lambda tag: not tag.span.traits.embeds)

    def route(self, x: Rows, logits: Rows, routing: Routing) -> Rows:
        experts, weights = formulas.route(logits.values, routing)
        picks = np.ndindex(experts.shape)
        return x.select([(at[0], int(experts[at]), float(weights[at])) for at in picks])

    def rows_by_origin(self, x: Rows, *, given: bool) -> Rows:
        return x.where(lambda t: (t.span.tokens[t.position - t.span.start] == GIVEN) == given)

    def mix(
        self,
        x: Rows,
        logits: Rows,
        routing: Routing,
        network: ExpertNetwork,
        onto: Rows | None = None,
    ) -> Rows:
        return self.combine(network(self, self.route(x, logits, routing)), onto)

    def adapted_rows(self, x: Rows, adapter: int) -> Rows:
        def scale(tag: Tag) -> float:
            uses = (use for use in tag.span.traits.adapters if use.adapter == adapter)
            return sum(use.scale for use in uses if tag.position >= use.first_position)

        return x.where(scale)

    def combine(self, x: Rows, residual: Rows | None = None) -> Rows:
        assert x.parent
        out = np.array(residual.values) if residual else np.zeros((len(x.parent.tags), x.width))
        for tag, row in zip(x.tags, x.values, strict=True):
            out[tag.source] += tag.weight * row
        return x.parent.like(out)

    def split_heads(self, x: Rows, heads: int) -> Rows:
        picks = [(row, head, 1.0) for row in range(len(x.tags)) for head in range(heads)]
        return x.select(picks).like(x.values.reshape(len(picks), x.width // heads))

    def join_heads(self, x: Rows, heads: int) -> Rows:
        assert x.parent
        return x.parent.like(x.values.reshape(len(x.parent.tags), heads * x.width))
