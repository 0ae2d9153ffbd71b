"""Checkpoints: the positions at which the tree keeps what cannot be cut short.

A recurrent state is written once: a step reads one and writes another. So saving or restoring
one only adds a holder.
"""

import heapq
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import count

from stretto.cache.allocator import Allocator
from stretto.cache.lease import Lease
from stretto.cache.tree import Checkpoint, Node, page_tokens
from stretto.cache.windows import Windows
from stretto.core.batch import PAGE_TOKENS, Capacity, pages_for

_INTERVAL = 512  # tokens between regular checkpoints
_WINDOWS_APART = 4  # or so many windows, if that is more
END_WEIGHT = 4  # a conversation most often goes on from its end
_MOST_WEIGHT = 16


class Checkpoints:
    """Under pressure they are thinned out by GreedyDual.

    A checkpoint is worth the tokens since the one before it, times how often it has served. The
    least valuable goes, and its value becomes the floor for those that are used afterwards. So
    crowded ones go first, which makes their neighbours worth more, and unused ones go in time.
    """

    def __init__(self, capacity: Capacity, window: int) -> None:
        self.states = Allocator(capacity.states, self.evict) if capacity.states else None
        self.windows = Windows(capacity.window_pages, window, self.evict) if window else None
        self.count, self._interval = 0, max(_INTERVAL, _WINDOWS_APART * window)
        self._queue: list[tuple[int, int, Checkpoint]] = []
        self._floor, self._tickets = 0, count()

    def resumable(self, root: Node, nodes: list[Node], tokens: list[int], matched: int) -> int:
        """The deepest position, up to `matched`, where every kind of layer can go on."""
        positions: Iterable[int] = (each.position for each in _along(root, nodes, tokens, matched))
        if not self.states:
            starts = range(matched - matched % PAGE_TOKENS, 0, -PAGE_TOKENS)
            positions = heapq.merge([matched], starts, positions, reverse=True)
        windows = self.windows
        return next((at for at in positions if not windows or windows.covers(nodes, at)), 0)

    def restore(self, lease: Lease, nodes: list[Node]) -> None:
        assert lease.root
        nearest = next(_along(lease.root, nodes, lease.tokens, lease.computed), None)
        if nearest:
            self._use(nearest, nearest.weight + 1)
            if nearest.position == lease.computed:
                lease.state = self.states.hold(nearest.number) if self.states else -1
        if self.windows:
            self.windows.resume(lease, nodes)

    def step_end(self, lease: Lease, end: int) -> int:
        """A state exists only between steps, so one ends where a checkpoint is due."""
        if self.states and lease.root:
            return min(end, self._next_mark(lease, lease.computed))
        return end

    def prepare(self, lease: Lease, end: int) -> None:
        """Takes the state and the window pages that a step up to `end` writes."""
        if self.states and lease.next_state < 0:
            lease.next_state = self.states.take()
        if self.windows:
            self.windows.extend(lease, end)

    def advance(self, lease: Lease, start: int) -> None:
        """Saves those that a step from `start` has passed. Its pages must be in the tree."""
        if self.states:
            self.states.drop(lease.state)
            lease.state, lease.next_state = lease.next_state, -1
        while lease.root and (start := self._next_mark(lease, start)) <= lease.computed:
            if start == lease.computed or not self.states:  # a step cannot end in every image
                self.save(lease, start)
        if self.windows:
            self.windows.expire(lease)

    def save(self, lease: Lease, position: int, weight: int = 1) -> None:
        page = position // PAGE_TOKENS
        node, tail = lease.before(page), page_tokens(lease.tokens, page, position)
        first = self.windows.first_kept(position) if self.windows else page
        if not (checkpoint := node.checkpoints.get(tail)):
            checkpoint = node.checkpoints[tail] = Checkpoint(
                self.states.hold(lease.state) if self.states else -1,
                node=node,
                tail=tail,
                position=position,
                pinned=lease.path[first:page],
            )
            self.count += 1
            for pinned in checkpoint.pinned:
                pinned.pins += 1
        self._use(checkpoint, max(weight, checkpoint.weight))
        if self.windows:
            kept = slice(first, pages_for(position))
            for pair in zip(lease.path[kept], lease.window_pages[kept], strict=False):
                self.windows.offer(*pair)

    def release(self, lease: Lease) -> None:
        if self.states:
            self.states.drop(lease.state)
            self.states.drop(lease.next_state)
            lease.state = lease.next_state = -1
        if self.windows:
            self.windows.release(lease)

    def forget(self, node: Node) -> None:
        """Removes the checkpoints that depend on a node which has left the tree."""
        for checkpoint in list(node.checkpoints.values()):
            self._remove(checkpoint)
        if self.windows:
            self.windows.review(node)
        if (parent := node.parent) and not parent.users:  # or its page may be a private one
            for checkpoint in list(parent.checkpoints_along(node.tokens)):
                if parent.nearest_child(checkpoint.tail)[1] < len(checkpoint.tail):
                    self._remove(checkpoint)

    def exceeds(self, limit: Capacity) -> bool:
        too_many_states = self.states is not None and self.count > limit.states
        return too_many_states or bool(self.windows and self.windows.kept > limit.window_pages)

    def victim(self) -> Checkpoint:
        while True:
            value, ticket, checkpoint = self._queue[0]
            if checkpoint.ticket != ticket:
                heapq.heappop(self._queue)
            elif (current := _value(checkpoint)) > value:  # the one before it has gone
                heapq.heapreplace(self._queue, (current, ticket, checkpoint))
            else:
                return checkpoint

    def evict(self) -> None:
        victim = self.victim()
        self._floor = max(self._floor, _value(victim))
        self._remove(victim)

    def _next_mark(self, lease: Lease, after: int) -> int:
        index, regular = bisect_right(lease.marks, after), after - after % self._interval
        return min([regular + self._interval, *lease.marks[index : index + 1]])

    def _use(self, checkpoint: Checkpoint, weight: int) -> None:
        checkpoint.weight, checkpoint.floor = min(weight, _MOST_WEIGHT), self._floor
        checkpoint.ticket = next(self._tickets)
        heapq.heappush(self._queue, (_value(checkpoint), checkpoint.ticket, checkpoint))
        if len(self._queue) > 2 * self.count:
            self._queue = sorted(entry for entry in self._queue if entry[1] == entry[2].ticket)

    def _remove(self, checkpoint: Checkpoint) -> None:
        del checkpoint.node.checkpoints[checkpoint.tail]
        checkpoint.gone, checkpoint.ticket = True, -1
        self.count -= 1
        if self.states:
            self.states.drop(checkpoint.number)
        for node in checkpoint.pinned:
            node.pins -= 1
        if self.windows:
            partly = checkpoint.node.children_from(checkpoint.tail) if checkpoint.tail else ()
            for node in (*checkpoint.pinned, *partly):
                self.windows.review(node)


def _along(root: Node, nodes: list[Node], tokens: list[int], end: int) -> Iterator[Checkpoint]:
    """The checkpoints within the first `end` tokens, deepest first."""
    for page in range(end // PAGE_TOKENS, -1, -1):
        if (parent := nodes[page - 1] if page else root).checkpoints:
            yield from parent.checkpoints_along(page_tokens(tokens, page, end))


def _value(checkpoint: Checkpoint) -> int:
    node, tokens = checkpoint.node, checkpoint.tail
    while True:
        earlier = (each for each in node.checkpoints_along(tokens) if each is not checkpoint)
        if (previous := next(earlier, None)) or not node.parent:
            gap = checkpoint.position - (previous.position if previous else 0)
            return checkpoint.floor + checkpoint.weight * gap
        node, tokens = node.parent, node.tokens
