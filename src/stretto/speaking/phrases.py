"""Where a text can be broken off, so that its start is heard while the rest is still to be made."""

from collections.abc import Iterator, Sequence

import regex

_TITLES = "Mrs?|Ms|Drs?|Prof|St|Mt|Ft|Rev|Hon|Gen|Col|Capt|Maj|Lt|Sgt|Sen|Rep|Gov|vs"
_BOUNDARY = regex.compile(
    rf"""
    (?<= \p{{STerm}} [\p{{Pe}}\p{{Pf}}"']{{0,3}} )  # after a stop, and what closes with it
    (?<! (?: \b(?:{_TITLES}|\p{{Lu}}|e\.g|i\.e) | ^\d{{1,3}} ) \. )  # but for these
    \s++ (?! \p{{Ll}} )
    | (?<= [\u3002\uff01\uff1f] ) (?! [\p{{Pe}}\p{{Pf}}\p{{STerm}}] )  # these need no space
    | \n \s*+ (?! \p{{Ll}} )  # a line that is only wrapped goes on in lower case
    """,
    regex.VERBOSE | regex.MULTILINE,
)
_EMPHASIS = regex.compile(r"(?<![\w*])(\*{1,3})([^\s*](?:.*?\S)??)\1(?![\w*])")
_HEADING_OR_BULLET = regex.compile(r"^ *(?:#{1,6}|\*) ", regex.MULTILINE)
_UNPRINTABLE = regex.compile(r"[\s\p{Cc}]+")
_CLAUSE_ENDS = frozenset(",;:\u2014\uff0c\u3001")
_SHORTEST = 6  # symbols; fewer are not worth a breath


def sentences(text: str) -> Iterator[str]:
    """Each on one line, without control characters, or the marks of a chat model's Markdown."""
    text = _EMPHASIS.sub(r"\2", _HEADING_OR_BULLET.sub("", text))
    for sentence in _BOUNDARY.split(text):
        if sentence := _UNPRINTABLE.sub(" ", sentence).strip():
            yield sentence


def phrase_length(symbols: Sequence[str], most: int) -> int:
    """Of letters or phonemes: all, or up to the last clause that fits, or else the last word."""
    if len(symbols) <= most:
        return len(symbols)
    ends = range(min(most, len(symbols) - _SHORTEST), _SHORTEST, -1)
    clauses = (end for end in ends if _CLAUSE_ENDS.intersection(symbols[end - 2 : end]))
    # A few words that are left over would sound like an afterthought.
    words = (end for end in ends if symbols[end - 1] == " " and end <= len(symbols) * 2 / 3)
    return next(clauses, 0) or next(words, most)
