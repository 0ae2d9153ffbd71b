"""The one pool of pages and states that all requests share.

A page of the layers that see everything is always in exactly one of three conditions:

    free      never used, or given back
    private   a lease's own: being written, or not yet written
    in a tree read-only, and either held by leases or idle, which means evictable

Window pages and recurrent states hang on the tree's nodes, and go when those do.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable

from stretto.cache.lease import Lease
from stretto.cache.slots import Slots
from stretto.cache.states import States
from stretto.cache.tree import Node, Tokens, page_tokens
from stretto.cache.windows import Windows
from stretto.core.batch import PAGE_TOKENS, Capacity, pages_for


class Pool:
    def __init__(self, capacity: Capacity, window: int = 0) -> None:
        self.pages = Slots(capacity.pages, lambda: self._evict(next(iter(self._idle))))
        self.windows = Windows(capacity.window_pages, window) if window else None
        self.states = States(capacity.states) if capacity.states else None
        self._roots: dict[Hashable, Node] = {}
        self._trees: dict[Node, Hashable] = {}
        # Least recently used first. A node always comes after its children, so the first is a leaf.
        self._idle: OrderedDict[Node, None] = OrderedDict()

    @property
    def available(self) -> int:
        return self.pages.free + len(self._idle)

    def acquire(self, tokens: list[int], tree: Hashable) -> Lease | None:
        """Pages for all the tokens, with as many as possible, but never the last, already filled.

        Sequences share prefixes only within one tree, and the tree None shares nothing.
        Gives None if there is no room.
        """
        root = None if tree is None else self._roots.get(tree) or Node()
        nodes, matched = _match(root, tokens) if root else ([], 0)
        cached = self._resumable(root, nodes, tokens, matched) if root else 0
        whole = cached // PAGE_TOKENS
        if pages_for(len(tokens)) - sum(node.users > 0 for node in nodes[:whole]) > self.available:
            return None

        lease = Lease(root, cached=cached)
        if root:
            self._roots[tree], self._trees[root] = root, tree
            root.users += 1
            lease.marks = matched, len(tokens) - 1
        for node in nodes[:whole]:
            self._descend(lease, node)
            lease.pages.append(node.page)
        if self.windows:
            self.windows.resume(lease, nodes)
        if self.states:
            self.states.restore(lease, tokens)
        for node in reversed(nodes[whole:]):
            if node in self._idle:
                self._idle.move_to_end(node)
        self.extend(lease, len(tokens))
        if cached % PAGE_TOKENS:
            # Even if the source has just been evicted, it is intact until the next step writes.
            lease.copy = nodes[whole].page, lease.pages[whole]
        return lease

    def extend(self, lease: Lease, length: int) -> bool:
        """Make room for `length` tokens in all, evicting idle pages if need be."""
        missing = pages_for(length) - len(lease.pages)
        if missing > 0:
            if missing > self.available:
                return False
            lease.pages += [self.pages.take() for _ in range(missing)]
        return True

    def prepare(self, lease: Lease, start: int, end: int) -> int:
        """Get ready to compute these positions. Says where to end: sooner, for a checkpoint."""
        if self.states:
            end = min((mark for mark in lease.marks if start < mark < end), default=end)
            self.states.prepare(lease)
        if self.windows:
            self.windows.extend(lease, end)
        return end

    def commit(self, lease: Lease, tokens: list[int], computed: int) -> None:
        """After a step: offer what it has completed to other sequences."""
        while lease.root and (index := len(lease.path)) < computed // PAGE_TOKENS:
            node = self._insert(lease, page_tokens(tokens, index, computed))
            lease.pages[index] = node.page
            self._descend(lease, node)
            if self.windows and self.windows.is_marked(lease, index):
                self.windows.keep(node, lease.window_pages[index])
        if self.windows:
            self.windows.expire(lease, computed)
        if self.states:
            self.states.advance(lease)
            if computed in lease.marks:
                self.states.save(lease, tokens, computed)

    def release(self, lease: Lease, tokens: list[int], computed: int) -> None:
        """End a lease. What it computed stays in the tree, to the token."""
        nodes = list(lease.path)
        if lease.root and (rest := page_tokens(tokens, len(nodes), computed)):
            nodes.append(self._insert(lease, rest))
        for page in reversed(lease.pages[len(nodes) :]):
            self.pages.drop(page)
        if self.windows:
            # A longer twin has tokens that the lease's last window page lacks.
            longer = nodes and (len(nodes) - 1) * PAGE_TOKENS + len(nodes[-1].tokens) > computed
            self.windows.release(lease, nodes[:-1] if longer else nodes)
        if self.states:
            self.states.save(lease, tokens, computed)
            self.states.release(lease)
        for node in reversed(lease.path):
            node.users -= 1
            if not node.users:
                self._idle[node] = None
        if lease.root:
            lease.root.users -= 1
            self._prune(lease.root)

    def _resumable(self, root: Node, nodes: list[Node], tokens: list[int], matched: int) -> int:
        """The deepest position, up to `matched`, where every kind of layer can go on."""
        positions: Iterable[int] = matched, *range(matched - matched % PAGE_TOKENS, 0, -PAGE_TOKENS)
        if self.states:
            positions = self.states.positions([root, *nodes], tokens, matched)
        return next(
            (at for at in positions if not self.windows or self.windows.covers(nodes, at)), 0
        )

    def _descend(self, lease: Lease, node: Node) -> None:
        node.users += 1
        self._idle.pop(node, None)
        lease.path.append(node)

    def _insert(self, lease: Lease, tokens: Tokens) -> Node:
        """Hand the first private page to the tree, or free it if the tree has a twin."""
        assert lease.root
        parent, page = lease.path[-1] if lease.path else lease.root, lease.pages[len(lease.path)]
        twin, length = parent.nearest_child(tokens)
        if twin and length == len(tokens):
            self.pages.drop(page)
            return twin
        node = parent.add_child(tokens, page)
        self._idle[node] = None
        if shorter := node.superseded():
            self._evict(shorter)
        return node

    def _evict(self, node: Node) -> None:
        assert node.parent
        del self._idle[node]
        node.detach()
        self.pages.drop(node.page)
        self._forget(node)
        self._prune(node.parent)

    def _prune(self, node: Node) -> None:
        """Each set of adapter scales has a tree, so empty ones must not pile up."""
        if not (node.parent or node.children or node.users):
            del self._roots[self._trees.pop(node)]
            self._forget(node)

    def _forget(self, node: Node) -> None:
        for part in self.windows, self.states:
            if part:
                part.forget(node)


def _match(root: Node, tokens: list[int]) -> tuple[list[Node], int]:
    """The nodes that begin like the tokens, of which the last may match in part, and how far."""
    nodes, node = list[Node](), root
    while True:
        child, length = node.nearest_child(page_tokens(tokens, len(nodes), len(tokens) - 1))
        matched = len(nodes) * PAGE_TOKENS + length
        if child:
            nodes.append(node := child)
        if length < PAGE_TOKENS:
            return nodes, matched
