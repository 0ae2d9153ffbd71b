"""The radix tree over token ids. A node is one page; only a leaf may be partly filled."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from operator import attrgetter
from typing import NamedTuple, Self

from stretto.core.batch import PAGE_TOKENS, Traits

Tokens = tuple[int, ...]
_tokens = attrgetter("tokens")


class Scope(NamedTuple):
    """What sequences must have in common to share state. Each scope has a tree of its own."""

    tenant: str
    traits: Traits = Traits()
    lossy: bool = False  # some of its keys and values were computed in another context


@dataclass(eq=False, repr=False, slots=True)
class Held:
    """A page, window page or state that the tree holds. Until it is gone, it never changes.

    So another thread may copy its memory without a lock, if it finds it still there afterwards.
    """

    number: int = -1
    gone: bool = False
    unsaved: bool = False  # the disk tier has yet to deal with it


@dataclass(eq=False, repr=False, slots=True)
class Node(Held):
    tokens: Tokens = ()
    parent: Self | None = None
    users: int = 0  # leases that hold this page; they hold all its ancestors too
    shared: bool = False  # it has served more than the sequence that computed it
    # In order of their tokens, so the child that shares most with a key lies next to the key.
    children: list[Self] = field(default_factory=list)
    checkpoints: "dict[Tokens, Checkpoint]" = field(default_factory=dict)  # by their tails
    window: Held | None = None
    pins: int = 0  # checkpoints, here or below, that need the window page

    def nearest_child(self, tokens: Tokens) -> tuple[Self | None, int]:
        """The child with the longest common prefix, and the length of that prefix."""
        index = bisect_left(self.children, tokens, key=_tokens)
        best, length = None, 0
        for child in self.children[max(index - 1, 0) : index + 1]:
            if (shared := common_length(child.tokens, tokens)) > length:
                best, length = child, shared
        return best, length

    def children_from(self, tokens: Tokens) -> Iterator[Self]:
        """The children that begin with the tokens."""
        rest = islice(self.children, bisect_left(self.children, tokens, key=_tokens), None)
        return takewhile(lambda child: child.tokens[: len(tokens)] == tokens, rest)

    def add_child(self, tokens: Tokens, page: int) -> Self:
        child = type(self)(page, tokens=tokens, parent=self)
        self.children.insert(bisect_left(self.children, tokens, key=_tokens), child)
        return child

    def detach(self) -> None:
        assert self.parent and not self.children and not self.users
        del self.parent.children[bisect_left(self.parent.children, self.tokens, key=_tokens)]
        self.gone = True

    def superseded(self) -> Self | None:
        """The partly filled sibling, if any, whose tokens this node begins with."""
        assert self.parent
        siblings = self.parent.children
        index = bisect_left(siblings, self.tokens, key=_tokens)
        before = siblings[index - 1] if index else None
        return before if before and before.tokens == self.tokens[: len(before.tokens)] else None

    def checkpoints_along(self, tokens: Tokens) -> "Iterator[Checkpoint]":
        """The checkpoints within these tokens, which follow this page; the deepest first."""
        for length in range(len(tokens), -1, -1) if self.checkpoints else ():
            if checkpoint := self.checkpoints.get(tokens[:length]):
                yield checkpoint

    def lineage(self) -> list[Self]:
        """The pages that lead here, as far as they are still in the tree."""
        nodes, node = [], self
        while node.parent:
            if not node.gone:
                nodes.append(node)
            node = node.parent
        return nodes[::-1]


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Checkpoint(Held):
    """Where layers that cannot be cut short can resume. Its number is that of a state, or -1."""

    node: Node  # the last whole page before it
    tail: Tokens  # what lies between that page and it
    position: int
    pinned: list[Node]
    weight: int = 0  # how often it has served
    floor: int = 0  # the value of the latest victim when it last served
    ticket: int = -1  # of its current entry in the queue for eviction


def match(root: Node, tokens: Sequence[int], end: int) -> tuple[list[Node], int]:
    """The nodes that begin like the first `end` tokens, the last maybe in part, and how far."""
    nodes, node = list[Node](), root
    while True:
        child, length = node.nearest_child(page_tokens(tokens, len(nodes), end))
        matched = len(nodes) * PAGE_TOKENS + length
        if child:
            nodes.append(node := child)
        if length < PAGE_TOKENS:
            return nodes, matched


def page_tokens(tokens: Sequence[int], page: int, end: int) -> Tokens:
    """Those of the first `end` tokens that fall into a sequence's `page`th page."""
    return tuple(tokens[page * PAGE_TOKENS : min((page + 1) * PAGE_TOKENS, end)])


def common_length(a: Sequence[int], b: Sequence[int]) -> int:
    """Of their common prefix; they must be of one type. Halving compares at native speed."""
    if a == b:
        return len(a)
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[low:middle] == b[low:middle] else (low, middle - 1)
    return low
