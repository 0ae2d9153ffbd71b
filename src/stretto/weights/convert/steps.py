"""The rearrangements between transformers' tensors and GGUF's.

Each also says what it does to an adapter's pair (a, b), which stands for the matrix b @ a.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stretto.weights.convert.tensors import Array, Indices, LazyTensor

Pair = tuple[Array, Array]
# Given the numbers of all rows or columns, those to keep, in order. Raises ValueError on a misfit.
Choice = Callable[[Indices], Indices]


class Step(Protocol):
    def of_tensor(self, tensor: LazyTensor) -> LazyTensor: ...

    def of_pair(self, a: Array, b: Array) -> Pair: ...


@dataclass(frozen=True)
class Rows:
    """Of a matrix, of each expert's matrix, or the entries of a vector."""

    choice: Choice

    def of_tensor(self, tensor: LazyTensor) -> LazyTensor:
        axis = max(len(tensor.shape) - 2, 0)
        return tensor.taken(self.choice(np.arange(tensor.shape[axis])), axis)

    def of_pair(self, a: Array, b: Array) -> Pair:
        return a, b[..., self.choice(np.arange(b.shape[-2])), :]


@dataclass(frozen=True)
class Columns:
    choice: Choice

    def of_tensor(self, tensor: LazyTensor) -> LazyTensor:
        return tensor.taken(self.choice(np.arange(tensor.shape[-1])), len(tensor.shape) - 1)

    def of_pair(self, a: Array, b: Array) -> Pair:
        return a[..., self.choice(np.arange(a.shape[-1]))], b


@dataclass(frozen=True)
class Groups:
    """Cuts a matrix into a stack of matrices."""

    count: int

    def of_tensor(self, tensor: LazyTensor) -> LazyTensor:
        rows, columns = tensor.shape
        each = np.arange(rows).reshape(self.count, -1).shape[1]
        return LazyTensor(
            (self.count, each, columns),
            lambda start, stop: tensor.read(start * each, stop * each).reshape(-1, each, columns),
        )

    def of_pair(self, a: Array, b: Array) -> Pair:
        return np.stack([a] * self.count), b.reshape(self.count, -1, b.shape[-1])


class Transposed:
    """Each matrix of a stack."""

    def of_tensor(self, tensor: LazyTensor) -> LazyTensor:
        count, rows, columns = tensor.shape
        return tensor.changed(lambda slab: slab.swapaxes(1, 2), count, columns, rows)

    def of_pair(self, a: Array, b: Array) -> Pair:
        return b.swapaxes(-1, -2), a.swapaxes(-1, -2)


class InputsFirst(Transposed):
    """For a stack that a checkpoint holds transposed. An adapter's pair for it is not."""

    def of_pair(self, a: Array, b: Array) -> Pair:
        return a, b


class OfNoMatrix:
    def of_pair(self, a: Array, b: Array) -> Pair:
        raise ValueError("no adapter can change this tensor")


class Taps(OfNoMatrix):
    """Drops the unit axis of a convolution."""

    def of_tensor(self, tensor: LazyTensor) -> LazyTensor:
        channels, _, taps = tensor.shape
        return tensor.changed(lambda slab: slab.squeeze(1), channels, taps)


@dataclass(frozen=True)
class Values(OfNoMatrix):
    change: Callable[[Array], Array]

    def of_tensor(self, tensor: LazyTensor) -> LazyTensor:
        return tensor.changed(self.change)


# Some families store a norm's weight as its distance from 1.
PLUS_ONE = Values(lambda weight: weight + 1)


def adjacent_pairs(head_size: int, turned: int = 0) -> Choice:
    """Transformers rotates two halves against each other; some families in GGUF, neighbours.

    With `turned`, only so many at the end of each head rotate.
    """

    def choose(rows: Indices) -> Indices:
        still, halves = np.split(rows.reshape(-1, head_size), [-(turned or head_size)], axis=1)
        pairs = halves.reshape(len(halves), 2, -1).swapaxes(1, 2).reshape(halves.shape)
        return np.hstack([still, pairs]).ravel()

    return choose


def half(which: int) -> Choice:
    return lambda rows: rows.reshape(2, -1)[which]


def every_other(first: int) -> Choice:
    return lambda rows: rows.reshape(-1, 2)[:, first]
