"""Recurrent states, and the checkpoints that keep some of them on the tree.

A state is written once: a step reads one and writes another. So saving or restoring one only
adds a holder.
"""

from collections import OrderedDict
from collections.abc import Iterator

from stretto.cache.lease import Lease
from stretto.cache.slots import Slots
from stretto.cache.tree import Node, Tokens, page_tokens
from stretto.core.batch import PAGE_TOKENS


class States:
    """There must be two for each running sequence; only checkpoints are ever evicted."""

    def __init__(self, size: int) -> None:
        self.slots = Slots(size, self._evict)
        self._by_age: OrderedDict[tuple[Node, Tokens], None] = OrderedDict()

    @staticmethod
    def positions(parents: list[Node], tokens: list[int], end: int) -> Iterator[int]:
        """Of the checkpoints within the first `end` tokens, deepest first."""
        for page in range(end // PAGE_TOKENS, -1, -1):
            if checkpoints := parents[page].checkpoints:
                own = page_tokens(tokens, page, end)
                lengths = (len(tail) for tail in checkpoints if tail == own[: len(tail)])
                yield from (page * PAGE_TOKENS + n for n in sorted(lengths, reverse=True))

    def restore(self, lease: Lease, tokens: list[int]) -> None:
        if lease.cached:
            node, tail = _place(lease, tokens, lease.cached)
            lease.state = self.slots.hold(node.checkpoints[tail])
            self._by_age.move_to_end((node, tail))

    def save(self, lease: Lease, tokens: list[int], computed: int) -> None:
        if lease.root and computed:
            node, tail = _place(lease, tokens, computed)
            if tail not in node.checkpoints:
                node.checkpoints[tail] = self.slots.hold(lease.state)
            self._by_age.pop((node, tail), None)
            self._by_age[node, tail] = None

    def prepare(self, lease: Lease) -> None:
        if lease.next_state < 0:
            lease.next_state = self.slots.take()

    def advance(self, lease: Lease) -> None:
        self.slots.drop(lease.state)
        lease.state, lease.next_state = lease.next_state, -1

    def release(self, lease: Lease) -> None:
        self.slots.drop(lease.state)
        self.slots.drop(lease.next_state)

    def forget(self, node: Node) -> None:
        for tail in list(node.checkpoints):
            self._remove(node, tail)

    def _remove(self, node: Node, tail: Tokens) -> None:
        del self._by_age[node, tail]
        self.slots.drop(node.checkpoints.pop(tail))

    def _evict(self) -> None:
        self._remove(*next(iter(self._by_age)))


def _place(lease: Lease, tokens: list[int], position: int) -> tuple[Node, Tokens]:
    """The last whole page before the position, and the tokens after it."""
    assert lease.root
    page = position // PAGE_TOKENS
    return lease.path[page - 1] if page else lease.root, page_tokens(tokens, page, position)
