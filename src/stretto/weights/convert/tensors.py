"""Tensors that are read only when they are written, and then a slab at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Indices = NDArray[np.intp]

FLOATS = "F32"  # what every plain floating-point type is read as
_SLAB = 2**22  # values


@dataclass(frozen=True)
class LazyTensor:
    shape: tuple[int, ...]
    read: Callable[[int, int], Array]  # a range of the first axis
    kind: str = FLOATS

    @classmethod
    def of(cls, values: Array) -> "LazyTensor":
        return cls(values.shape, lambda start, stop: values[start:stop].astype(np.float32))

    @classmethod
    def stacked(cls, parts: Sequence["LazyTensor"]) -> "LazyTensor":
        return cls(
            (len(parts), *parts[0].shape),
            lambda start, stop: np.stack([part.whole() for part in parts[start:stop]]),
            parts[0].kind,
        )

    def whole(self) -> Array:
        return self.read(0, self.shape[0])

    def slabs(self) -> Iterator[Array]:
        step = max(_SLAB // math.prod(self.shape[1:]), 1)
        for start in range(0, self.shape[0], step):
            yield self.read(start, min(start + step, self.shape[0]))

    def changed(self, change: Callable[[Array], Array], *shape: int) -> "LazyTensor":
        """The change must leave the first axis alone. Give the shape if it alters the others."""
        return replace(
            self, shape=shape or self.shape, read=lambda *range_: change(self.read(*range_))
        )

    def taken(self, indices: Indices, axis: int) -> "LazyTensor":
        shape = (*self.shape[:axis], len(indices), *self.shape[axis + 1 :])
        if axis:
            return self.changed(lambda slab: slab.take(indices, axis), *shape)

        def read(start: int, stop: int) -> Array:
            wanted = indices[start:stop]
            first, last = int(wanted.min()), int(wanted.max())
            return self.read(first, last + 1)[wanted - first]

        return replace(self, shape=shape, read=read)

    def equals(self, other: "LazyTensor") -> bool:
        return self.shape == other.shape and all(map(np.array_equal, self.slabs(), other.slabs()))


Tensors = dict[str, LazyTensor]
