"""A list of native ops in the making, which gives their activations as few buffers as it can."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from stretto.backends.ops import Floats


@dataclass(eq=False)
class Value:
    """Activations that a step will compute."""

    width: int
    base: "Value | None" = None  # whose memory it points into
    buffer: Any = None  # assigned when the recording is complete

    @property
    def buffer_kind(self) -> tuple[int, bool]:
        """Values of one kind can take turns in a buffer."""
        return self.width, self.base is None

    def read(self, first: int, count: int) -> Floats:
        rows = np.empty((count, self.width), np.float32)
        self.buffer.read_rows(first, rows)
        return rows

    def with_bases(self) -> Iterator["Value"]:
        yield self
        if self.base:
            yield from self.base.with_bases()


class _Node(NamedTuple):
    reads: Sequence[Value]
    writes: Sequence[Value]
    build: Callable[[], Any]

    def values(self) -> dict[Value, None]:
        return {each: None for value in (*self.writes, *self.reads) for each in value.with_bases()}


class Tape:
    def __init__(self) -> None:
        self._nodes: list[_Node] = []
        self._spare: defaultdict[tuple[int, bool], list[Any]] = defaultdict(list)

    def note(
        self, reads: Sequence[Value], writes: Sequence[Value], build: Callable[[], Any]
    ) -> None:
        self._nodes.append(_Node(reads, writes, build))

    def effect(self, op: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        """Note an op that has no output. What is returned gives it to the ops after it."""
        build = cache(lambda: op(*map(_native, arguments)))
        self.note([argument for argument in arguments if isinstance(argument, Value)], [], build)
        return build

    def call(self, op: Callable[..., Any], out: Value, *arguments: Any) -> Value:
        """Note an op that takes these arguments and then its output."""
        self.note(
            [argument for argument in arguments if isinstance(argument, Value)],
            [out],
            lambda: op(*map(_native, (*arguments, out))),
        )
        return out

    def release(self, result: Value) -> None:
        """Later passes may use its buffer, as it is always read before another of them runs."""
        for value in result.with_bases():
            self._spare[value.buffer_kind].append(value.buffer)

    def finish(self, new_buffer: Callable[[int], Any], results: Sequence[Value]) -> list[Any]:
        """The native ops. A buffer is reused once the last reader of its value has run."""
        nodes, self._nodes = self._nodes, []  # their closures would keep the weights alive
        last_use = {value: node for node in nodes for value in node.values()}
        kept = {value for result in results for value in result.with_bases()}
        spare, ops = self._spare, []
        for node in nodes:
            for value in node.writes:
                free = spare[value.buffer_kind]
                value.buffer = free.pop() if free else new_buffer(value.width)
            ops.append(node.build())
            for value in node.values():
                if last_use[value] is node and value not in kept:
                    spare[value.buffer_kind].append(value.buffer)
        return ops


def _native(argument: Any) -> Any:
    return argument.buffer if isinstance(argument, Value) else argument
