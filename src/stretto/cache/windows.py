"""Pages of the layers that see only the last positions.

A sequence gives up a page once its window has moved past it. The tree keeps those that a
checkpoint needs.
"""

from collections.abc import Callable

from stretto.cache.allocator import Allocator
from stretto.cache.lease import Lease
from stretto.cache.tree import Held, Node
from stretto.core.batch import PAGE_TOKENS, pages_for


def seen_pages(position: int, window: int) -> range:
    """The pages in which the token at that position sees earlier ones."""
    return range(max(position - window + 1, 0) // PAGE_TOKENS, pages_for(position))


class Windows:
    """There must be enough pages for all running sequences; only the tree's are ever evicted."""

    def __init__(self, size: int, window: int, evict: Callable[[], None]) -> None:
        self.pages, self.window = Allocator(size, evict), window
        self.kept = 0  # pages that the tree holds

    def covers(self, nodes: list[Node], position: int) -> bool:
        """Whether a sequence with these nodes can resume there."""
        return all(nodes[index].window for index in seen_pages(position, self.window))

    def resume(self, lease: Lease, nodes: list[Node]) -> None:
        seen, whole = seen_pages(lease.computed, self.window), lease.computed // PAGE_TOKENS
        kept = [node.window.number for node in nodes[seen.start : seen.stop] if node.window]
        pages, lease.expired = [-1] * seen.start + kept, seen.start
        lease.window_pages = pages[:whole]
        for page in pages[seen.start : whole]:
            self.pages.hold(page)
        for source in pages[whole:]:  # the one that it resumes inside, and so must copy
            lease.window_pages.append(self.pages.take())
            lease.window_copy = source, lease.window_pages[-1]

    def extend(self, lease: Lease, length: int) -> None:
        while len(lease.window_pages) < pages_for(length):
            lease.window_pages.append(self.pages.take())

    def first_kept(self, position: int) -> int:
        # One page more than the window, as a next prompt often differs a little earlier.
        return max(seen_pages(position, self.window).start - 1, 0)

    def expire(self, lease: Lease) -> None:
        for index in range(lease.expired, self.first_kept(lease.computed)):
            self.pages.drop(lease.window_pages[index])
            lease.window_pages[index], lease.expired = -1, index + 1

    def release(self, lease: Lease) -> None:
        for page in lease.window_pages[lease.expired :]:
            self.pages.drop(page)
        lease.window_pages, lease.expired = [], 0

    def offer(self, node: Node, page: int) -> None:
        """The tree keeps the page if a checkpoint needs it."""
        if page >= 0 and not node.window and _is_needed(node):
            node.window = Held(self.pages.hold(page))
            self.kept += 1

    def review(self, node: Node) -> None:
        """Drops the node's window page, if the node or its last checkpoint has gone."""
        if node.window and (node.gone or not _is_needed(node)):
            self.pages.drop(node.window.number)
            node.window.gone, node.window = True, None
            self.kept -= 1


def _is_needed(node: Node) -> bool:
    assert node.parent
    return node.pins > 0 or any(each.tail for each in node.parent.checkpoints_along(node.tokens))
