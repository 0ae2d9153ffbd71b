"""Replays a recorded forward pass. A small step of a shape that has been seen is one graph."""

from collections.abc import Callable, Hashable, Sequence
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

_MOST_SHAPES = 256


class Recording(NamedTuple):
    ops: list[Op]
    replays: list[Replay]
    needs: Needs


class Plan:
    step: Step  # the last

    def __init__(
        self, arena: Arena, pools: Pools, attention: Attention, recording: Recording
    ) -> None:
        self._arena, self._device, self._pools = arena, arena.device, pools
        self._attention, (self._ops, self._replays, self._needs) = attention, recording
        self._tables, self._accepted, self._pinned = Buffer(arena), Buffer(arena), np.empty(0, "B")
        self._graphs: dict[Hashable, Callable[[], None] | None] = {}  # least recently used first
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

        def launch_all() -> None:
            for op in self._ops:
                op(step)

        try:
            self._queue(step.shape, launch_all)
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

            def replay_all() -> None:
                for replay in self._replays:
                    replay(step, (address, address, 1))

            self._queue((step.shape, "accepted"), replay_all)

    def _queue(self, shape: Hashable, work: Callable[[], None]) -> None:
        """The first run of a shape compiles its kernels and grows its buffers."""
        if len(self.step.tokens) > RUN_SIZES[-1]:
            return work()
        self._forget_if_moved()
        if shape in self._graphs:
            graph = self._graphs[shape] = self._graphs.pop(shape) or self._device.capture(work)
            return graph()
        work()
        self._forget_if_moved()
        self._graphs[shape] = None
        if len(self._graphs) > _MOST_SHAPES:
            del self._graphs[next(iter(self._graphs))]
        return None

    def _forget_if_moved(self) -> None:
        """Shapes without a graph go too: a buffer that has failed to grow is empty."""
        if self._moves != self._arena.moves:
            self._graphs, self._moves = {}, self._arena.moves
