"""The one pool of pages and states that all requests share.

A page of the layers that see everything is always in exactly one of three conditions:

    free      never used, or given back
    private   a lease's own: being written, or not yet written
    in a tree read-only, and either held by leases or idle, which means evictable

Window pages and recurrent states hang on the tree's nodes, and go when those do.
"""

from collections.abc import Iterable
from typing import NamedTuple

from stretto.cache.allocator import Allocator
from stretto.cache.checkpoints import END_WEIGHT, Checkpoints
from stretto.cache.idle import Idle
from stretto.cache.lease import Lease
from stretto.cache.tree import Held, Node, Scope, Tokens, common_length, match, page_tokens
from stretto.core.batch import PAGE_TOKENS, Capacity, pages_for


class Prefix(NamedTuple):
    """What a tree has of some tokens, never counting the last. Valid until the pool changes."""

    scope: Scope | None  # None shares nothing
    nodes: list[Node]  # of which the last may match in part
    matched: int = 0
    cached: int = 0  # where the sequence can resume

    def continuation(self) -> Tokens:
        """Some of what follows the matching tokens in the tree."""
        if not self.nodes:
            return ()
        node = self.nodes[-1]
        rest = node.tokens[self.matched - (len(self.nodes) - 1) * PAGE_TOKENS :]
        return rest + node.children[0].tokens if node.children else rest


class Pool:
    def __init__(self, capacity: Capacity, window: int = 0, idle: Capacity | None = None) -> None:
        """`idle` is how much may stay when nothing uses it."""
        self.pages = Allocator(capacity.pages, lambda: self._evict(self._idle.victim()))
        self.checkpoints = Checkpoints(capacity, window) if window or capacity.states else None
        self._limit = idle or capacity
        self._roots: dict[Scope, Node] = {}
        self._scopes: dict[Node, Scope] = {}
        self._idle = Idle(min(self._limit.pages, capacity.pages))
        self._leases: dict[Lease, None] = {}

    @property
    def available(self) -> int:
        return self.pages.free + len(self._idle)

    def find(self, tokens: list[int], scope: Scope | None) -> Prefix:
        if not scope or not (root := self._roots.get(scope)):
            return Prefix(scope, [])
        nodes, matched = match(root, tokens, len(tokens) - 1)
        whole = matched // PAGE_TOKENS
        own = page_tokens(tokens, whole, len(tokens) - 1)
        for page in self._being_written(nodes[whole - 1] if whole else root, whole):
            if (length := whole * PAGE_TOKENS + common_length(page.tokens, own)) > matched:
                nodes[whole:], matched = [page], length
        if self.checkpoints:
            cached = self.checkpoints.resumable(root, nodes, tokens, matched)
            return Prefix(scope, nodes, matched, cached)
        return Prefix(scope, nodes, matched, matched)

    def acquire(self, tokens: list[int], prefix: Prefix, marks: Iterable[int] = ()) -> Lease | None:
        """Pages for all the tokens, those of the prefix filled. None if there is no room."""
        _, nodes, matched, cached = prefix
        whole = cached // PAGE_TOKENS
        if not (lease := self._open(tokens, prefix.scope, nodes[:whole])):
            return None
        for node in reversed(nodes[whole:]):  # it does not hold these, but they count as used
            if node.parent and not node.users:
                self._idle.discard(node)
                self._idle.add(node)
        lease.computed = cached
        if self.checkpoints and lease.root:
            lease.marks = sorted({matched, len(tokens) - 1, *marks})
            self.checkpoints.restore(lease, nodes)
        self.extend(lease, len(tokens))
        if cached % PAGE_TOKENS:
            # Even if the source has just been evicted, it is intact until the next step writes.
            lease.copy = nodes[whole].number, lease.pages[whole]
        return lease

    def acquire_to_fill(self, tokens: list[int], prefix: Prefix) -> Lease | None:
        """Like `acquire`, with only the whole pages that match. The caller fills the rest."""
        if lease := self._open(tokens, prefix.scope, prefix.nodes[: prefix.matched // PAGE_TOKENS]):
            self.extend(lease, len(tokens))
        return lease

    def extend(self, lease: Lease, length: int) -> bool:
        """Make room for `length` tokens in all, evicting idle pages if need be."""
        if length > len(lease.pages) * PAGE_TOKENS:
            if (missing := pages_for(length) - len(lease.pages)) > self.available:
                return False
            lease.pages += [self.pages.take() for _ in range(missing)]
        return True

    def commit(self, lease: Lease, count: int) -> None:
        """After a step of that many tokens: offer what it has completed to other sequences."""
        start = lease.computed
        lease.computed = end = start + count
        lease.copy = lease.window_copy = None
        while lease.root and (index := len(lease.path)) < end // PAGE_TOKENS:
            self.publish(lease, page_tokens(lease.tokens, index, end))
        if self.checkpoints:
            self.checkpoints.advance(lease, start)

    def publish(self, lease: Lease, tokens: Tokens) -> None:
        """Hand the first private page to the tree, or free it if the tree has a twin."""
        index = len(lease.path)
        parent = lease.before(index)
        node, length = parent.nearest_child(tokens)
        if node and length == len(tokens):
            self.pages.drop(lease.pages[index])
        else:
            node = parent.add_child(tokens, lease.pages[index])
            if (shorter := node.superseded()) and not shorter.users:
                self._evict(shorter)
        self._descend(lease, node)
        lease.pages[index] = node.number
        if self.checkpoints and self.checkpoints.windows and index < len(lease.window_pages):
            if node.tokens != tokens:  # a longer twin has tokens that this window page lacks
                self.checkpoints.windows.pages.drop(lease.window_pages.pop())
            else:
                self.checkpoints.windows.offer(node, lease.window_pages[index])

    def seal(self, lease: Lease) -> None:
        """Put all that it has computed into the tree, to the token. No step may follow."""
        if not (lease.root and lease.computed):
            return
        if rest := page_tokens(lease.tokens, index := len(lease.path), lease.computed):
            if self.checkpoints and (windows := self.checkpoints.windows):
                while len(lease.window_pages) > index + 1:  # of a step that failed
                    windows.pages.drop(lease.window_pages.pop())
            self.publish(lease, rest)
        if self.checkpoints:
            self.checkpoints.save(lease, lease.computed, END_WEIGHT)

    def release(self, lease: Lease) -> None:
        self.seal(lease)
        del self._leases[lease]
        for page in reversed(lease.pages[len(lease.path) :]):
            self.pages.drop(page)
        if self.checkpoints:
            self.checkpoints.release(lease)
        for node in reversed(lease.path):
            node.users -= 1
            if not node.users:
                self._idle.add(node)
        if lease.root:
            lease.root.users -= 1
            self._prune(lease.root)

    def trim(self) -> bool:
        """Evict what is idle beyond the limit. False if that must wait for the disk tier."""
        while len(self._idle) > self._limit.pages:
            if (node := self._idle.victim()).unsaved:
                return False
            self._evict(node)
        # Until nothing runs, a few more may use the room that is reserved for running.
        while self.checkpoints and not self._leases and self.checkpoints.exceeds(self._limit):
            if self.checkpoints.victim().unsaved:
                return False
            self.checkpoints.evict()
        return True

    def erase(self, tokens: list[int], scope: Scope) -> None:
        """Evict a sequence, as far back as no other shares it."""
        nodes, matched = match(self._roots.get(scope) or Node(), tokens, len(tokens))
        for index, node in reversed(list(enumerate(nodes))):
            if node.children or node.users or index * PAGE_TOKENS + len(node.tokens) > matched:
                break
            self._evict(node)

    def erase_tenant(self, tenant: str) -> None:
        """None of its sequences may be running."""
        for root in [root for scope, root in self._roots.items() if scope.tenant == tenant]:
            nodes = list(root.children)
            for node in nodes:
                nodes += node.children
            for node in reversed(nodes):
                self._evict(node)

    def _being_written(self, parent: Node, index: int) -> Iterable[Node]:
        """Stand-ins for the private pages that follow a node. What they have so far will stay."""
        for lease in self._leases:
            follows = lease.root and len(lease.path) == index and lease.before(index) is parent
            # Before its first step, it has only what the tree has too.
            if follows and not lease.copy and lease.computed > index * PAGE_TOKENS:
                tokens = page_tokens(lease.tokens, index, lease.computed)
                window = Held(lease.window_pages[index]) if lease.window_pages else None
                yield Node(lease.pages[index], tokens=tokens, window=window)

    def _open(self, tokens: list[int], scope: Scope | None, nodes: list[Node]) -> Lease | None:
        if pages_for(len(tokens)) - sum(node.users > 0 for node in nodes) > self.available:
            return None
        lease = Lease(tokens, None, pages=[node.number for node in nodes])
        self._leases[lease] = None
        if scope:
            lease.root = root = self._roots.setdefault(scope, Node())
            self._scopes[root] = scope
            root.users += 1
        for node in nodes:
            self._descend(lease, node)
            node.shared = True
        return lease

    def _descend(self, lease: Lease, node: Node) -> None:
        node.users += 1
        self._idle.discard(node)
        lease.path.append(node)

    def _evict(self, node: Node) -> None:
        assert node.parent
        self._idle.discard(node)
        node.detach()
        self.pages.drop(node.number)
        if self.checkpoints:
            self.checkpoints.forget(node)
        self._prune(node.parent)

    def _prune(self, node: Node) -> None:
        """Each set of adapter scales has a tree, so empty ones must not pile up."""
        if not (node.parent or node.children or node.users):
            del self._roots[self._scopes.pop(node)]
            if self.checkpoints:
                self.checkpoints.forget(node)
