"""Activations on the device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stretto.backends import tape
from stretto.backends.cuda.device import Address, Device, Launch, Struct, by_thread, round_up
from stretto.backends.cuda.memory import Arena, Buffer
from stretto.backends.cuda.tables import Rows, Step
from stretto.backends.ops import Floats, Rope

TILE_COLUMNS = 128  # rows of halves are padded to whole tiles


class Storage:
    """For values of one width, so the padding of the halves stays zero."""

    def __init__(self, arena: Arena) -> None:
        self.floats, self.halves = Buffer(arena), Buffer(arena)


class Turning(NamedTuple):
    source: "Value"
    angles: "Value"
    rope: Rope


@dataclass(eq=False)
class Value(tape.Value):
    base: "Value | None" = None
    rows: Rows = field(default_factory=Rows)
    is_base: Callable[[Step], bool] = lambda step: False  # then it costs no launch
    own: Storage | None = None  # in place of a shared one, in the steps that `outlasts`
    outlasts: Callable[[Step], bool] = lambda step: False
    turning: Turning | None = None  # attention reads that, and then nothing may read this
    is_read: bool = False
    is_multiplied: bool = False

    def floats(self, step: Step) -> Address:
        return self._storage(step).floats.reserve(4 * step.count(self.rows) * self.width)

    def halves(self, step: Step) -> Address:
        size = 2 * step.count(self.rows) * round_up(self.width, TILE_COLUMNS)
        return self._storage(step).halves.reserve(size)

    def as_input(self, step: Step) -> Struct:
        return self.floats(step), self.width

    def as_output(self, step: Step) -> Struct:
        return self.floats(step), self.halves(step) if self.is_multiplied else None, self.width

    def as_turned(self, step: Step) -> Struct:
        if not self.turning:
            return step.rows(self.rows), self.as_input(step), None, 0, 0, 0, 0
        source, angles, rope = self.turning
        shape = rope.head_size, 0, len(rope.frequencies), rope.adjacent
        return step.rows(self.rows), source.as_input(step), angles.floats(step), *shape

    @property
    def turned_from(self) -> list["Value"]:
        """What `as_turned` reads."""
        return [self.turning.source, self.turning.angles] if self.turning else [self]

    def filled(self, step: Step, formula: str, *arguments: Any) -> Launch:
        return each(formula, arguments, self.as_output(step), step.count(self.rows))

    def download(self, device: Device, step: Step, first: int, count: int) -> Floats:
        if not 0 <= first <= first + count <= step.count(self.rows):
            raise IndexError("the last step has no such rows")
        rows = np.empty((count, self.width), np.float32)
        device.download(self.floats(step) + 4 * first * self.width, rows)
        return rows

    def _storage(self, step: Step) -> Storage:
        if self.base and self.is_base(step):
            return self.base._storage(step)
        storage: Storage = self.own if self.own and self.outlasts(step) else self.buffer
        return storage


def each(formula: str, arguments: Struct, out: Struct, rows: int) -> Launch:
    return by_thread(f"Each<{formula}>", rows * out[-1], arguments, out, rows)
