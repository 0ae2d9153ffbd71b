"""What a drafter proposes."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

ROOT = -1  # the sequence's last token


class Evidence(NamedTuple):
    """Why a token is proposed. Guesses on equal evidence are taken to be right equally often."""

    kind: Hashable  # one of a few dozen values, such as the length of a match, rounded
    prior: float  # its chance if its parent is right, until that has been measured


class Guess(NamedTuple):
    token: int
    parent: int  # the index of an earlier guess, or ROOT
    evidence: Evidence


Tree = list[Guess]  # no two children of one parent have the same token


def chain(guesses: Iterable[tuple[int, Evidence]]) -> Tree:
    return [Guess(token, index - 1, evidence) for index, (token, evidence) in enumerate(guesses)]
