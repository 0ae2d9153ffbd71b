"""The radix tree over token ids. A node is one page; only a leaf may be partly filled."""

from bisect import bisect_left
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Self

from stretto.core.batch import PAGE_TOKENS

Tokens = tuple[int, ...]
_tokens = attrgetter("tokens")


@dataclass(eq=False, repr=False, slots=True)
class Node:
    tokens: Tokens = ()
    page: int = -1
    parent: Self | None = None
    users: int = 0  # leases that hold this page; they hold all its ancestors too
    # In order of their tokens, so the child that shares most with a key lies next to the key.
    children: list[Self] = field(default_factory=list)
    # Recurrent states, by the tokens between the end of this page and each of them
    checkpoints: dict[Tokens, int] = field(default_factory=dict)

    def nearest_child(self, tokens: Tokens) -> tuple[Self | None, int]:
        """The child with the longest common prefix, and the length of that prefix."""
        index = bisect_left(self.children, tokens, key=_tokens)
        best, length = None, 0
        for child in self.children[max(index - 1, 0) : index + 1]:
            if (shared := _common_length(child.tokens, tokens)) > length:
                best, length = child, shared
        return best, length

    def add_child(self, tokens: Tokens, page: int) -> Self:
        child = type(self)(tokens, page, self)
        self.children.insert(bisect_left(self.children, tokens, key=_tokens), child)
        return child

    def detach(self) -> None:
        assert self.parent and not self.children and not self.users
        del self.parent.children[bisect_left(self.parent.children, self.tokens, key=_tokens)]

    def superseded(self) -> Self | None:
        """The partly filled sibling, if any, whose tokens this node begins with."""
        assert self.parent
        siblings = self.parent.children
        index = bisect_left(siblings, self.tokens, key=_tokens)
        before = siblings[index - 1] if index else None
        return before if before and before.tokens == self.tokens[: len(before.tokens)] else None


def page_tokens(tokens: list[int], page: int, end: int) -> Tokens:
    """Those of the first `end` tokens that fall into a sequence's `page`th page."""
    return tuple(tokens[page * PAGE_TOKENS : min((page + 1) * PAGE_TOKENS, end)])


def _common_length(a: Tokens, b: Tokens) -> int:
    if a == b:
        return len(a)
    differences = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))
