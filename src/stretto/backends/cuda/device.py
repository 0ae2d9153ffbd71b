"""What the back end asks of a GPU, and the form in which kernels take their arguments."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

LANES, WARPS = 32, 8  # as in kernels/common.cuh
THREADS = LANES * WARPS


class Address(int):
    """In the device's memory."""

    def __add__(self, offset: int) -> "Address":
        return Address(int(self) + offset)


# A C++ struct: an Address or None is a pointer, an int and a float have 32 bits, and tuples nest.
Struct = tuple[Any, ...]


class Launch(NamedTuple):
    kernel: str  # a type from kernels/
    blocks: int
    arguments: Struct


class Memory(Protocol):
    """It is freed with this object."""

    @property
    def address(self) -> Address: ...


class Device(Protocol):
    """Work is queued, and done in order. One thread at a time queues it."""

    name: str
    processors: int
    version: bytes  # of its compiler and the kernels

    def free_bytes(self) -> int: ...

    def allocate(self, size: int) -> Memory:
        """Of zeros. Raises MemoryError."""

    def pinned(self, size: int) -> NDArray[Any]:
        """Bytes on the host that are quick to copy. After an upload they must be left alone
        until the queue is empty; any other array may be changed at once.
        """

    def upload(self, to: Address, array: NDArray[Any]) -> None: ...

    def download(self, source: Address, array: NDArray[Any]) -> None:
        """Returns once the queue is empty."""

    def peek(self, source: Address, array: NDArray[Any]) -> None:
        """A download for any thread, which does not wait for the queue."""

    def copy(self, to: Address, source: Address, size: int) -> None: ...

    def launch(self, launch: Launch) -> None:
        """Does nothing if it has no blocks."""

    def multiply(self, x: Address, weights: Address, out: Address, shape: tuple[int, ...]) -> None:
        """out = x @ weights.T, from halves to floats. The shape is tokens, outputs and inputs."""

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Notes the launches that `work` makes, and gives a call that queues them as one."""

    def wait(self) -> None:
        """Until the queue is empty."""


def divide_up(number: int, divisor: int) -> int:
    return -(-number // divisor)


def round_up(number: int, multiple: int) -> int:
    return divide_up(number, multiple) * multiple


def by_thread(kernel: str, threads: int, *arguments: Any) -> Launch:
    return Launch(kernel, divide_up(threads, THREADS), arguments)


def by_warp(kernel: str, warps: int, *arguments: Any) -> Launch:
    return Launch(kernel, divide_up(warps, WARPS), arguments)


def both(first: Launch, second: Launch) -> Launch:
    """In one launch, and so in any order."""
    kernel, blocks = f"Both<{first.kernel}, {second.kernel}>", first.blocks + second.blocks
    return Launch(kernel, blocks, (first.arguments, second.arguments, first.blocks))


def packed(arguments: Struct) -> bytes:
    values: list[Any] = []
    return struct.pack(_format(arguments, values), *values)


def _format(value: Any, values: list[Any]) -> str:
    if isinstance(value, tuple):
        fields = "".join([_format(field, values) for field in value])
        return f"0P{fields}0P" if "P" in fields else fields  # a struct is aligned like its fields
    values.append(value or 0)
    if value is None or isinstance(value, Address):
        return "P"
    return "f" if isinstance(value, float) else "i"
