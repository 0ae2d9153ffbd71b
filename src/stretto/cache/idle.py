"""The order in which idle pages are evicted."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain

from stretto.cache.tree import Node

# Or stale conversations would fill the cache, and no new one would last until its second turn.
_MOST_SHARED = 0.75


class Idle:
    """Least recently used first; but what has served only once goes before what is shared."""

    def __init__(self, room: int) -> None:
        self._most_shared = room * _MOST_SHARED
        self._once: OrderedDict[Node, None] = OrderedDict()
        self._shared: OrderedDict[Node, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._once) + len(self._shared)

    def __iter__(self) -> Iterator[Node]:
        return chain(self._once, self._shared)

    def add(self, node: Node) -> None:
        """Children must be added before their parents."""
        (self._shared if node.shared else self._once)[node] = None

    def discard(self, node: Node) -> None:
        (self._shared if node.shared else self._once).pop(node, None)

    def victim(self) -> Node:
        is_crowded = len(self._shared) > self._most_shared or not self._once
        node = next(iter(self._shared if is_crowded else self._once))
        while node.children:
            node = node.children[0]
        return node
