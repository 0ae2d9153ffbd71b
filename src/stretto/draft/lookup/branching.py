"""From the places where a match was found to a tree of what followed them."""

import heapq
from array import array
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from stretto.draft.lookup.evidence import Accord, Scale
from stretto.draft.tree import Evidence, Guess, Tree

_MOST_BRANCHES = 3  # at one fork
_MOST_ASIDE = 24  # guesses beyond the depth of one path

_ONE, _ALL, _MOST, _SOME, _RIVAL = map(int, Accord)  # an enum's members are slow to reach


class Lead(NamedTuple):
    """One place with a match."""

    weight: float  # of its vote
    length: int  # of the match
    scale: Scale
    run: "array[int]"  # what followed; it has the full depth, or a negative token where it ends


class Branch(NamedTuple):
    share: float  # of the votes at its fork
    leads: list[Lead]  # the weightiest first
    accord: int


def fork(leads: list[Lead], at: int) -> list[Branch]:
    """The leads by their token at that depth, the likeliest first."""
    if len(leads) == 1:
        return [Branch(1.0, leads, _ONE)] if leads[0].run[at] >= 0 else []
    groups: dict[int, list[Lead]] = {}
    votes: dict[int, float] = {}
    for lead in leads:
        if (token := lead.run[at]) in groups:
            groups[token].append(lead)
            votes[token] += lead.weight
        elif token >= 0:
            groups[token], votes[token] = [lead], lead.weight
    total, branches = sum(votes.values()), list[Branch]()
    for token in sorted(votes, key=votes.__getitem__, reverse=True)[:_MOST_BRANCHES]:
        share, group = votes[token] / total, groups[token]
        if branches:
            accord = _RIVAL
        elif share < 0.9:
            accord = _MOST if share >= 0.6 else _SOME
        else:
            accord = _accord_within(group)
        branches.append(Branch(share, group, accord))
    return branches


def grow(leads: list[Lead], depth: int, chance: Callable[[Evidence], float], floor: float) -> Tree:
    """The likeliest path as far as it is worth going, and then the others, best first."""
    tree: Tree = []
    waiting: list[tuple[bool, float, int, Branch, int, int]] = []
    turn, room = count(), depth + _MOST_ASIDE

    def offer(group: list[Lead], at: int, reached: float, is_aside: bool) -> None:
        for rank, branch in enumerate(fork(group, at)):
            _, length, scale, _ = branch.leads[0]
            if (worth := reached * chance(scale[branch.accord][length + at])) >= floor:
                entry = (is_aside or rank > 0, -worth, next(turn), branch, at, len(tree) - 1)
                heapq.heappush(waiting, entry)

    offer(leads, 0, 1.0, False)
    while waiting and len(tree) < room:
        is_aside, worth, _, (_, group, accord), start, parent = heapq.heappop(waiting)
        _, length, scale, run = group[0]
        tree.append(Guess(run[start], parent, scale[accord][length + start]))
        end = min(depth, start + 1 + room - len(tree))
        agreed = _agreed(group, start + 1, end)
        row, reached, known, rate = scale[_accord_within(group)], -worth, None, 0.0
        for at in range(start + 1, agreed):
            if (evidence := row[length + at]) is not known:
                known, rate = evidence, chance(evidence)
            reached *= rate
            if reached < floor or run[at] < 0:
                break
            tree.append(Guess(run[at], len(tree) - 1, evidence))
        else:
            if agreed < end:
                offer(group, agreed, reached, is_aside)
    return tree


def _accord_within(group: list[Lead]) -> int:
    return _ALL if len(group) > 1 and group[1].weight * 4 >= group[0].weight else _ONE


def _agreed(group: list[Lead], start: int, end: int) -> int:
    """Up to where all of them have the same tokens."""
    first = group[0].run
    for lead in group[1:]:
        if (run := lead.run)[start:end] != first[start:end]:
            at = start
            while at < len(run) and at < len(first) and run[at] == first[at]:
                at += 1
            end = at
    return end
