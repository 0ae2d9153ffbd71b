"""Numbered pieces of one kind of memory, which several holders may share."""

from collections.abc import Callable


class Slots:
    """`evict` makes the cache let go of something. It is called until a slot is free."""

    def __init__(self, size: int, evict: Callable[[], None]) -> None:
        self.size, self._evict = size, evict
        self.holders: list[int] = []  # of the slots ever used; the others cost no memory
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

    def hold(self, slot: int) -> int:
        self.holders[slot] += 1
        return slot

    def drop(self, slot: int) -> None:
        """-1, which stands for none, is ignored."""
        if slot >= 0:
            self.holders[slot] -= 1
            if not self.holders[slot]:
                self._returned.append(slot)
