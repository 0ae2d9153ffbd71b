"""The device memory of one back end."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stretto.backends.cuda.device import Address, Device, Memory


class Arena:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.moves = 0  # a graph holds addresses, and is void once any buffer has moved
        self._kept: list[Memory] = []

    def keep(self, size: int) -> Address:
        self._kept.append(memory := self.device.allocate(size))
        return memory.address

    def constant(self, values: ArrayLike | None, kind: Any = np.float32) -> Address | None:
        if values is None:
            return None
        array = np.ascontiguousarray(values, kind)
        self.device.upload(address := self.keep(array.nbytes), array)
        return address


class Buffer:
    """It grows to what is asked of it, and then loses its contents."""

    def __init__(self, arena: Arena) -> None:
        self._arena, self._size = arena, 0
        self._memory: Memory | None = None

    @property
    def address(self) -> Address:
        return self._memory.address if self._memory else Address(0)

    def reserve(self, size: int) -> Address:
        if size > self._size:
            step = 1 << max(size.bit_length() - 3, 8)  # a quarter too much at worst
            self.replace(-(-size // step) * step)
        return self.address

    def replace(self, size: int) -> None:
        self._arena.device.wait()
        self._arena.moves += 1
        self._memory, self._size = None, 0  # first, to make room
        self._memory, self._size = self._arena.device.allocate(size), size

    def fill(self, array: NDArray[Any]) -> Address:
        self._arena.device.upload(self.reserve(array.nbytes), np.ascontiguousarray(array))
        return self.address
