"""The one pool of pages that all requests share.

A page is always in exactly one of three states:

    free      never used, or given back
    private   a lease's own: being written, or not yet written
    in a tree read-only, and either held by leases or idle, which means evictable
"""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field

from stretto.cache.tree import Node, page_tokens
from stretto.core.batch import PAGE_TOKENS, pages_for


@dataclass(eq=False)
class Lease:
    """A running sequence's pages: first those of the tree down to `node`, then its private ones."""

    node: Node | None  # None if the sequence neither reads nor writes the tree
    pages: list[int] = field(default_factory=list)
    shared: int = 0  # how many of the pages belong to the tree
    cached: int = 0  # tokens that were found when the lease began
    copy: tuple[int, int] | None = None  # to be made before the first step, for a partial match


class PagePool:
    def __init__(self, size: int) -> None:
        self.size = size
        self._untouched = 0  # pages from here on have never been used, so they cost no memory
        self._returned: list[int] = []
        self._roots: defaultdict[str, Node] = defaultdict(Node)
        # Least recently used first. A node always comes after its children, so the first is a leaf.
        self._idle: OrderedDict[Node, None] = OrderedDict()

    @property
    def available(self) -> int:
        return self.size - self._untouched + len(self._returned) + len(self._idle)

    def acquire(self, tokens: list[int], tree: str | None) -> Lease | None:
        """Pages for all the tokens, with as many as possible, but never the last, already filled.

        Sequences share prefixes only within one tree. Gives None if there is no room.
        """
        path, partial, extra = self._match(tokens, tree) if tree is not None else ([], None, 0)
        taken = pages_for(len(tokens)) - sum(node.users > 0 for node in path)
        if taken > self.available:
            return None
        lease = Lease(None if tree is None else self._roots[tree])
        for node in path:
            self._descend(lease, node)
            lease.pages.append(node.page)
        if partial and partial in self._idle:
            self._idle.move_to_end(partial)
        self.extend(lease, len(tokens))
        lease.cached = len(path) * PAGE_TOKENS + extra
        if partial:
            # Even if the source has just been evicted, it is intact until the next step writes.
            lease.copy = partial.page, lease.pages[len(path)]
        return lease

    def extend(self, lease: Lease, length: int) -> bool:
        """Make room for `length` tokens in all, evicting idle pages if need be."""
        missing = pages_for(length) - len(lease.pages)
        if missing > self.available:
            return False
        lease.pages += [self._take() for _ in range(missing)]
        return True

    def publish(self, lease: Lease, tokens: list[int], computed: int) -> None:
        """Offer the pages that are now full to other sequences."""
        while lease.node and lease.shared < computed // PAGE_TOKENS:
            index = lease.shared
            node = self._insert(
                lease.node, page_tokens(tokens, index, computed), lease.pages[index]
            )
            lease.pages[index] = node.page
            self._descend(lease, node)

    def release(self, lease: Lease, tokens: list[int], computed: int) -> None:
        """End a lease. What it computed stays in the tree, to the token."""
        self.publish(lease, tokens, computed)
        node, private = lease.node, lease.pages[lease.shared :]
        if node and (rest := page_tokens(tokens, lease.shared, computed)):
            self._insert(node, rest, private.pop(0))
        self._returned += reversed(private)
        while node and node.parent:
            node.users -= 1
            if not node.users:
                self._idle[node] = None
            node = node.parent

    def _match(self, tokens: list[int], tree: str) -> tuple[list[Node], Node | None, int]:
        """The pages that match whole, then the best partial match and its length."""
        path: list[Node] = []
        node = self._roots[tree]
        while True:
            child, length = node.nearest_child(page_tokens(tokens, len(path), len(tokens) - 1))
            if not child or length < PAGE_TOKENS:
                return path, child, length
            path.append(node := child)

    def _descend(self, lease: Lease, node: Node) -> None:
        node.users += 1
        self._idle.pop(node, None)
        lease.node, lease.shared = node, lease.shared + 1

    def _insert(self, parent: Node, tokens: tuple[int, ...], page: int) -> Node:
        """Hand a private page to the tree, or free it if the tree has the same bits already."""
        twin, length = parent.nearest_child(tokens)
        if twin and length == len(tokens):
            self._returned.append(page)
            return twin
        node = parent.add_child(tokens, page)
        self._idle[node] = None
        if shorter := node.superseded():
            self._evict(shorter)
        return node

    def _evict(self, node: Node) -> None:
        del self._idle[node]
        node.detach()
        self._returned.append(node.page)

    def _take(self) -> int:
        if not self._returned:
            if self._untouched < self.size:
                self._untouched += 1
                return self._untouched - 1
            self._evict(next(iter(self._idle)))
        return self._returned.pop()
