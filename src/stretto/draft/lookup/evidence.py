"""The kinds of evidence for a token that was looked up, and what each is worth until measured."""

from bisect import bisect_right
from enum import IntEnum

from stretto.core.drafting import DEEPEST_DRAFT
from stretto.draft.lookup.text import REACH
from stretto.draft.tree import Evidence


class Accord(IntEnum):
    """How the places with a match stand to a token."""

    ONE = 0  # it follows the only one that counts
    ALL = 1
    MOST = 2
    SOME = 3  # though no other token has more
    RIVAL = 4  # another token has more


_LENGTHS = (0, 1, 2, 3, 4, 8, 16, REACH)  # the least of each class
_ODDS = (0.12, 0.25, 0.5, 0.8, 1.3, 3.5, 8.0, 30.0)  # for one place, in a reply's own text
_ACCORD_ODDS = (1.0, 3.0, 1.2, 0.45, 0.2)
_CEILINGS = (1.0, 1.0, 0.65, 0.35, 0.2)  # a long match does not help if its rivals have one too

Scale = list[list[Evidence]]  # by accord, and then by the length of the match


def scale(source: str, trust: float = 1.0) -> Scale:
    """`trust` multiplies the odds. It counts for less as a match grows and speaks for itself."""
    rows = []
    for accord in Accord:
        kinds = []
        for rank, (least, odds) in enumerate(zip(_LENGTHS, _ODDS, strict=True)):
            odds *= _ACCORD_ODDS[accord] * trust ** (1 - rank / len(_LENGTHS))
            prior = min(odds / (1 + odds), _CEILINGS[accord])
            kinds.append(Evidence(f"{source} {least} {accord.name.lower()}", prior))
        lengths = range(REACH + DEEPEST_DRAFT + 1)
        rows.append([kinds[bisect_right(_LENGTHS, length) - 1] for length in lengths])
    return rows
