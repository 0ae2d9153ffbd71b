"""One reply's guesses from all drafters, as one tree with a chance for each path."""

from collections.abc import Callable, Container
from typing import NamedTuple

from stretto.draft.tree import ROOT, Evidence, Tree


class Draft(NamedTuple):
    """As a `Span` takes it: row 0 is the sequence's last token, and row n is `tokens[n - 1]`."""

    tokens: list[int]
    parents: list[int]


class Merged:
    def __init__(self, ends: Container[int] = ()) -> None:
        """A row for one of `ends`, or for what follows it, could give no token."""
        self._ends = ends
        self.chances: list[float] = []  # a parent's is never lower than its child's
        self._nodes: dict[tuple[int, int], int] = {}  # by parent and token

    def add(self, tree: Tree, chance: Callable[[Evidence], float]) -> None:
        chances, nodes, own = self.chances, self._nodes, {ROOT: (ROOT, 1.0)}
        for index, (token, parent, evidence) in enumerate(tree):
            if token in self._ends or parent not in own:
                continue
            above, path = own[parent]
            path *= chance(evidence)
            if (node := nodes.setdefault((above, token), len(chances))) == len(chances):
                chances.append(path)
            elif path > chances[node]:
                chances[node] = path
            own[index] = node, path

    def best(self, count: int) -> Draft:
        """The likeliest nodes, depth first and the likeliest path first."""
        ranked = sorted(range(len(self.chances)), key=self.chances.__getitem__, reverse=True)
        places, children = list(self._nodes), dict[int, list[int]]()
        for node in reversed(ranked[:count]):
            children.setdefault(places[node][0], []).append(node)
        draft, stack = Draft([], []), [(node, 0) for node in children.get(ROOT, ())]
        while stack:
            node, parent_row = stack.pop()
            draft.tokens.append(places[node][1])
            draft.parents.append(parent_row)
            stack += ((child, len(draft.tokens)) for child in children.get(node, ()))
        return draft
