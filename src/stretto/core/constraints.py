"""What shapes a reply besides its samplers, as plain data."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Trigger(NamedTuple):
    """A token id, a word, a regex found anywhere, or one that matches all the output so far."""

    kind: Literal["token", "word", "search", "match"]
    value: int | str


@dataclass(frozen=True)
class Grammar:
    """In GBNF and Lark a control token is written `<[id]>`. Any other token is its bytes."""

    kind: Literal["gbnf", "lark", "json_schema", "regex"]
    text: str
    # With triggers it is lazy: it takes hold at the first, and reads the output from there on.
    triggers: tuple[Trigger, ...] = ()
    spares_reasoning: bool = False  # it neither constrains reasoning nor is triggered by it
    is_for_calls: bool = False  # stop strings do not apply while it holds
    field: str = "grammar"  # of the request, for errors


@dataclass(frozen=True)
class Reasoning:
    """The tags between which a model thinks."""

    start: str
    ends: tuple[str, ...]  # the first is forced when the budget runs out
    is_open: bool = False  # the prompt ends after the start tag
    budget: int = -1  # in tokens; -1 is unlimited
    message: str = ""  # forced before the end tag
