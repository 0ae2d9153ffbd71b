"""Finding any of many texts in a long one."""

import re
from collections.abc import Iterable
from itertools import groupby
from os.path import commonprefix

_DEEPEST_BRANCH = 12


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of the texts, as a group, so that `split` keeps it."""
    return re.compile(f"({_tree(sorted(set(texts)), _DEEPEST_BRANCH) or '(?!)'})")


def _tree(texts: list[str], depth: int) -> str:
    """Texts share their beginnings, or else each "<" would try Gemma's 6,000 control tokens."""
    if len(texts) < 2 or not depth:
        return "|".join(map(re.escape, reversed(texts)))
    stem = commonprefix(texts)  # noqa: RUF071 (these are not paths)
    endings = groupby((text[len(stem) :] for text in texts), key=lambda ending: ending[:1])
    branches = [_tree(list(group), depth - 1) for _, group in endings]
    return f"{re.escape(stem)}(?:{'|'.join(reversed(branches))})"
