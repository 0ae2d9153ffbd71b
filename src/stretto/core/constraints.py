"""What shapes a reply besides its samplers, as plain data."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Trigger(NamedTuple):
    """A token id, a word, a regex found anywhere, or one that matches all the output so far.

    `prose` is a regex of our own, over bytes. Its match is short, and counts only outside code.
    """

    kind: Literal["token", "word", "search", "match", "prose"]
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
    # A lazy grammar for calls. Reasoning that ends in them may end the reply without being closed.
    in_reasoning: "Grammar | None" = None


@dataclass(frozen=True)
class Reasoning:
    """The tags between which a model thinks."""

    start: str
    ends: tuple[str, ...]  # the first is forced when the budget runs out
    is_open: bool = False  # the prompt ends after the start tag
    budget: int = -1  # in tokens; -1 is unlimited
    message: str = ""  # forced before the end tag


@dataclass(frozen=True)
class Bans:
    """Text that is taken back once it has been written."""

    strings: tuple[str, ...] = ()  # in any case
    patterns: tuple[str, ...] = ()
    caseless_patterns: tuple[str, ...] = ()
    buffer: int = 0  # the most tokens held back; 0 is the longest entry in bytes, plus 1
    penalized: int = 1  # how many of a match's tokens; -1 is all
    bias: float = -999.0
    most_rewinds: int = -1  # in a row; -1 depends on the number of entries, and 0 is the ceiling
    refunds: bool = False  # rewound tokens do not count toward the limit


@dataclass(frozen=True)
class Allowlist:
    """Which scripts a reply may use. Each keyword, once written, brings in the next rule set."""

    rule_sets: tuple[tuple[str, ...], ...]
    keywords: tuple[str, ...] = ()
    tokens: frozenset[int] = frozenset()  # allowed under every rule set
    delay: int = 0  # tokens written before keywords count


@dataclass(frozen=True)
class Dictation:
    """Whisper's rules for what may come next. Its vocabulary is text, `end`, marks, then times."""

    end: int
    first_time: int  # the token for 0 s
    is_timed: bool  # each stretch of text stands between two times
    suppressed: tuple[int, ...] = ()
    suppressed_first: tuple[int, ...] = ()  # as the reply's first token
