"""Bounds how deep a grammar's references go: llguidance follows them on the native stack."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import Any, TypeVar
from urllib.parse import unquote

MOST_CHAINED = 1000

Node = TypeVar("Node", bound=Hashable)

# A string, a comment or a regex. An unclosed one matches too, so that no text is scanned twice.
LARK_LITERAL = r'"(?:[^"\\\n]|\\.)*+"?|//.*|#.*|/(?:[^/\\]|\\.)*+/?'
_LARK_WORD = re.compile(
    LARK_LITERAL + r"|^[^\S\n]*+[?!]*+(?P<head>\w+)|(?P<name>\w+)"
    r"|(?P<open>[(\[])|(?P<close>[)\]])",
    re.MULTILINE,
)


def check_lark(lark: str) -> None:
    uses, weights = defaultdict[str, set[str]](set), Counter[str]()
    rule, nesting, is_flat = "", 0, "%lark" not in lark
    for word in _LARK_WORD.finditer(lark.replace("-", "_")):
        if word["head"]:
            # Inner grammars have names of their own, so there any rule is taken to use the next.
            uses[rule].update(() if is_flat else [word["head"]])
            rule, nesting = word["head"], 0
        elif word["name"]:
            uses[rule].add(word["name"])
        nesting += bool(word["open"]) - bool(word["close"])
        weights[rule] = max(weights[rule], 1 + nesting)
    _check(uses, weights)


def check_schema(root: dict[str, Any]) -> None:
    uses: dict[int, list[int]] = {}
    pending: list[Any] = [root]
    while pending:
        value = pending.pop()
        inner = value.values() if isinstance(value, dict) else value
        children = [child for child in inner if isinstance(child, dict | list)]
        pending += children
        uses[id(value)] = [*map(id, children)]
        if isinstance(value, dict) and isinstance(value.get("$ref"), str):
            uses[id(value)].append(id(_target(root, value["$ref"])))
    _check(uses, dict.fromkeys(uses, 1))


def _target(root: dict[str, Any], reference: str) -> Any:
    """If it is not a plain pointer, the root stands for wherever it may lead."""
    target: Any = root
    try:
        for step in unquote(reference).split("/")[1:] if reference.startswith("#/") else ():
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except (LookupError, TypeError, ValueError):
        return root
    return target


def _check(uses: Mapping[Node, Collection[Node]], weights: Mapping[Node, int]) -> None:
    """The heaviest path counts, and with it all of each cycle that it meets (Tarjan's method)."""
    order, lowest, depths = dict[Node, int](), dict[Node, int](), dict[Node, int]()
    unfinished: list[Node] = []

    def visit(node: Node) -> tuple[Node, int, list[Node]]:
        order[node] = lowest[node] = len(order)
        unfinished.append(node)
        return node, len(unfinished) - 1, [*uses.get(node, ())]

    for first in uses:
        path = [] if first in order else [visit(first)]
        while path:
            node, start, ahead = path[-1]
            if ahead and ahead[-1] not in order:
                path.append(visit(ahead[-1]))
            elif ahead:
                if (used := ahead.pop()) not in depths:
                    lowest[node] = min(lowest[node], lowest[used])
            elif path.pop() and lowest[node] == order[node]:
                cycle, unfinished[start:] = unfinished[start:], []
                below = (depths.get(used, 0) for each in cycle for used in uses.get(each, ()))
                depth = sum(weights.get(each, 0) for each in cycle) + max(below, default=0)
                if depth > MOST_CHAINED:
                    raise ValueError(f"its references may chain at most {MOST_CHAINED} deep")
                depths |= dict.fromkeys(cycle, depth)
