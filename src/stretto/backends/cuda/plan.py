"""Replays a recorded forward pass. A small step of a shape that has been seen is one graph."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, zip_longest
from typing import NamedTuple

import numpy as np

from stretto.backends.cuda.attention import Attention
from stretto.backends.cuda.device import Struct
from stretto.backends.cuda.groups import RUN_SIZES
from stretto.backends.cuda.memory import Arena, Buffer
from stretto.backends.cuda.pools import Pools
from stretto.backends.cuda.tables import Needs, Step, is_tree
from stretto.backends.cuda.values import Value
from stretto.backends.ops import Floats
from stretto.core.batch import Span

Op = Callable[[Step], None]
Replay = Callable[[Step, Struct], None]  # runs a recurrence again, along some paths
Graph = Callable[[], None]

_MOST_SHAPES = 256


@dataclass(frozen=True)
class HostWork:
    """An op that waits for the device, and so lies between two graphs."""

    op: Op

    def __call__(self, step: Step) -> None:
        self.op(step)


class Recording(NamedTuple):
    ops: list[Op]
    replays: list[Replay]
    needs: Needs


class _Segment(NamedTuple):
    ops: list[Op]
    is_on_host: bool = False

    def run(self, step: Step) -> None:
        for op in self.ops:
            op(step)


class Plan:
    step: Step  # the last

    def __init__(
        self, arena: Arena, pools: Pools, attention: Attention, recording: Recording
    ) -> None:
        self._arena, self._device, self._pools = arena, arena.device, pools
        self._attention, (ops, self._replays, self._needs) = attention, recording
        runs = groupby(ops, lambda op: isinstance(op, HostWork))
        self._segments = [_Segment([*run], is_on_host) for is_on_host, run in runs]
        self._tables, self._accepted, self._pinned = Buffer(arena), Buffer(arena), np.empty(0, "B")
        self._graphs: dict[Hashable, list[Graph | None]] = {}  # the least recently used first
        self._moves = 0

    def run(self, spans: Sequence[Span], wanted: int = 0) -> None:
        """Only queues the step. Its caller waits for it."""
        step = self.step = Step(
            spans, self._needs, self._pools.capacity, self._pools.spares, wanted
        )
        content = np.frombuffer(step.content, np.uint8)
        if len(content) > len(self._pinned):
            self._pinned = self._device.pinned(2 * len(content))
        self._pinned[: len(content)] = content
        step.base = self._tables.reserve(len(self._pinned))
        self._device.upload(step.base, self._pinned[: len(content)])
        try:
            self._queue(step.shape, self._segments)
        except BaseException:
            self._device.wait()  # the next step will write to the pinned memory
            raise

    def read(self, value: Value, first: int, count: int) -> Floats:
        return value.download(self._device, self.step, first, count)

    def accept(self, row: int) -> None:
        """Makes the pages and states hold that path of a draft, as though it had run alone."""
        step, path = self.step, self.step.path_to(row)
        if not (span := step.spans[step.tokens[row].span]).parents:
            raise ValueError("that row is not of a draft")
        if is_tree(span):
            homes = [step.places_in_pages(span, step.tokens[each].position) for each in path]
            pairs = zip(path, homes, strict=True)
            self._attention.settle([n for each, home in pairs for n in (step.places[each], *home)])
        if self._replays:
            address = self._accepted.fill(np.array([4, len(path), 0, True, *path], np.int32))

            def replay_all(step: Step) -> None:
                for replay in self._replays:
                    replay(step, (address, address, 1))

            self._queue((step.shape, "accepted"), [_Segment([replay_all])])

    def _queue(self, shape: Hashable, segments: list[_Segment]) -> None:
        """The first run of a shape compiles its kernels and grows its buffers."""
        self._forget_if_moved()
        graphs, capture = self._graphs.pop(shape, None), self._device.capture
        if graphs == []:
            graphs = [
                None if s.is_on_host else capture(partial(s.run, self.step)) for s in segments
            ]
        for segment, graph in zip_longest(segments, graphs or ()):
            graph() if graph else segment.run(self.step)
        if self._moves != self._arena.moves:
            graphs = None
        self._forget_if_moved()
        if len(self.step.tokens) <= RUN_SIZES[-1]:
            self._graphs[shape] = graphs or []
        if len(self._graphs) > _MOST_SHAPES:
            del self._graphs[next(iter(self._graphs))]

    def _forget_if_moved(self) -> None:
        """Shapes without a graph go too: a buffer that has failed to grow is empty."""
        if self._moves != self._arena.moves:
            self._graphs, self._moves = {}, self._arena.moves
