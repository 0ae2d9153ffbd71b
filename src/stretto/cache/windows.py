"""Pages of the layers that see only the last positions.

A sequence gives up a page once its window has moved past it. The tree keeps those around a
sequence's marks and its end, so that another can resume there.
"""

from collections import OrderedDict

from stretto.cache.lease import Lease
from stretto.cache.slots import Slots
from stretto.cache.tree import Node
from stretto.core.batch import PAGE_TOKENS, pages_for


class Windows:
    """There must be enough pages for all running sequences; only the tree's are ever evicted."""

    def __init__(self, size: int, window: int) -> None:
        self.slots, self._window = Slots(size, self._evict), window
        self.kept: OrderedDict[Node, int] = OrderedDict()  # least recently used first

    def covers(self, nodes: list[Node], position: int) -> bool:
        """Whether a sequence with these nodes can resume there."""
        return all(n in self.kept for n in nodes[self._first_page(position) : pages_for(position)])

    def resume(self, lease: Lease, nodes: list[Node]) -> None:
        lease.expired, whole = self._first_page(lease.cached), lease.cached // PAGE_TOKENS
        needed = nodes[lease.expired : pages_for(lease.cached)]
        for node in needed:
            self.kept.move_to_end(node)
        pages = [-1] * lease.expired + [self.kept[node] for node in needed]
        lease.window_pages = pages[:whole]
        for page in pages[lease.expired : whole]:
            self.slots.hold(page)
        for source in pages[whole:]:
            lease.window_pages.append(self.slots.take())
            lease.window_copy = source, lease.window_pages[-1]

    def extend(self, lease: Lease, length: int) -> None:
        while len(lease.window_pages) < pages_for(length):
            lease.window_pages.append(self.slots.take())

    def is_marked(self, lease: Lease, index: int) -> bool:
        # One page more than the window, as a chat's next prompt often differs a little earlier.
        return any(self._first_page(mark) - 1 <= index < pages_for(mark) for mark in lease.marks)

    def keep(self, node: Node, page: int) -> None:
        if node not in self.kept:
            self.kept[node] = self.slots.hold(page)
        self.kept.move_to_end(node)

    def expire(self, lease: Lease, computed: int) -> None:
        for index in range(lease.expired, self._first_page(computed)):
            self.slots.drop(lease.window_pages[index])
            lease.window_pages[index], lease.expired = -1, index + 1

    def release(self, lease: Lease, nodes: list[Node]) -> None:
        for index, page in enumerate(lease.window_pages[lease.expired :], lease.expired):
            if index < len(nodes):
                self.keep(nodes[index], page)
            self.slots.drop(page)

    def forget(self, node: Node) -> None:
        self.slots.drop(self.kept.pop(node, -1))

    def _first_page(self, position: int) -> int:
        """That the token at this position sees."""
        return max(position - self._window + 1, 0) // PAGE_TOKENS

    def _evict(self) -> None:
        self.forget(next(iter(self.kept)))
