"""Hands out the pages or states of one kind by number, and counts the holders of each."""

from collections.abc import Callable


class Allocator:
    """`evict` makes the cache let go of something. It is called until something is free."""

    def __init__(self, size: int, evict: Callable[[], None]) -> None:
        self.size, self._evict = size, evict
        self.holders: list[int] = []  # of the numbers ever used; the others cost no memory
        self._returned: list[int] = []

    @property
    def free(self) -> int:
        return self.size - len(self.holders) + len(self._returned)

    def take(self) -> int:
        while not self.free:
            self._evict()
        if self._returned:
            return self.hold(self._returned.pop())
        self.holders.append(1)
        return len(self.holders) - 1

    def hold(self, number: int) -> int:
        self.holders[number] += 1
        return number

    def drop(self, number: int) -> None:
        """-1, which stands for none, is ignored."""
        if number >= 0:
            self.holders[number] -= 1
            if not self.holders[number]:
                self._returned.append(number)
