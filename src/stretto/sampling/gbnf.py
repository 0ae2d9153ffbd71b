"""GBNF, as llama.cpp reads it, to the Lark of llguidance.

GBNF has no lexer, while llguidance has a greedy one that never backs up. So that `[a-z]+ "ing"`
keeps its meaning, a grammar becomes either one lexeme, if it is regular, or a lexeme a character.
"""

import json
import re
from graphlib import CycleError, TopologicalSorter
from typing import Literal, NamedTuple

from stretto.weights.tokenizer import Tokenizer

MOST_DEPTH = 64  # of parentheses, and of rules within one lexeme
MOST_REPEATS = 100_000
MOST_IN_A_ROW = 2000

_WORD = re.compile(
    r"""(?P<space>\s+|\#[^\r\n]*)
    | (?P<head>[\w-]+)[ \t]*::=
    | (?P<name>[\w-]+)
    | "(?P<text>(?:[^"\\]|\\.)*+)"
    | \[(?P<set>(?:[^]\\]|\\.)*+)]
    | (?P<token>!?<[^>]+>)
    | (?P<repeat>[*+?]|\{\s*\d{1,9}\s*(?:,\s*\d{0,9}\s*)?})
    | (?P<mark>[()|.])""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_CHARACTER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|."
_RANGE = re.compile(f"({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {mark: mark for mark in "\\\"[]-^/'"}
_ANY = r"/[\x{0}-\x{10ffff}]/"


class _Item(NamedTuple):
    kind: Literal["rule", "text", "set", "token"]
    value: str
    repeat: str = ""


_Rules = dict[str, list[list[_Item]]]


def gbnf_to_lark(text: str, tokenizer: Tokenizer) -> str:
    """Raises ValueError, with the place and the reason."""
    rules = _parse(text, tokenizer)
    uses = {
        name: {item.value for branch in branches for item in branch if item.kind == "rule"}
        for name, branches in rules.items()
    }
    if missing := {"root"}.union(*uses.values()) - rules.keys():
        raise ValueError(f"the rule {min(missing)!r} is not defined")
    is_lexeme = _is_regular(rules, uses)
    names = {name: f"{'R' if is_lexeme else 'r'}{index}" for index, name in enumerate(rules)}

    def written(item: _Item) -> str:
        if item.kind == "text":
            parts = [item.value] if is_lexeme or not item.value else item.value
            atom = " ".join(json.dumps(part, ensure_ascii=False) for part in parts)
            atom = f"({atom})" if item.repeat else atom
        else:
            atom = names[item.value] if item.kind == "rule" else item.value
        return atom + item.repeat

    lines = [
        f"{names[name]}: " + " | ".join(" ".join(map(written, b)) or '""' for b in branches)
        for name, branches in rules.items()
    ]
    return "\n".join([f"start: {names['root']}", *lines])


def _parse(text: str, tokenizer: Tokenizer) -> _Rules:
    """Each group in parentheses becomes a rule of its own."""
    rules: _Rules = {}
    open_rules: list[list[list[_Item]]] = []
    at = 0

    def group(branches: list[list[_Item]]) -> _Item:
        rules[f"({len(rules)})"] = branches
        return _Item("rule", f"({len(rules) - 1})")

    def read(kind: str | None, word: str) -> None:
        if kind == "head":
            if len(open_rules) > 1:
                raise ValueError("a parenthesis is still open")
            rules[word] = [[]]
            open_rules[:] = [rules[word]]
            return
        if not open_rules:
            raise ValueError("expected `name ::=`")
        branch = open_rules[-1][-1]
        if len(branch) > MOST_IN_A_ROW:
            raise ValueError(f"a sequence may have at most {MOST_IN_A_ROW} items")
        match kind, word:
            case "name", _:
                branch.append(_Item("rule", word))
            case "text", _:
                characters = re.findall(_CHARACTER, word, re.DOTALL)
                branch.append(_Item("text", "".join(map(_unescaped, characters))))
            case "set", _:
                branch.append(_Item("set", _set(word)))
            case "token", _:
                branch.append(_Item("token", _token(word, tokenizer)))
            case "repeat", _ if branch:
                item = branch.pop()
                branch.append(_repeated(group([[item]]) if item.repeat else item, word))
            case _, ".":
                branch.append(_Item("set", _ANY))
            case _, "|":
                open_rules[-1].append([])
            case _, "(" if len(open_rules) <= MOST_DEPTH:
                open_rules.append([[]])
                branch.append(group(open_rules[-1]))
            case _, "(":
                raise ValueError(f"parentheses may nest at most {MOST_DEPTH} deep")
            case _, ")" if len(open_rules) > 1:
                open_rules.pop()
            case _:
                raise ValueError(f"unexpected {word!r}")

    try:
        while at < len(text):
            if not (found := _WORD.match(text, at)):
                raise ValueError(f"cannot read {text[at : at + 20]!r}")
            if found.lastgroup != "space":
                read(found.lastgroup, found[found.lastgroup or 0])
            at = found.end()
        read("head", "(end)")
    except ValueError as error:
        line = text.count("\n", 0, at) + 1
        raise ValueError(f"line {line}: {error}") from None
    return rules


def _unescaped(character: str) -> str:
    if len(character) > 2:
        point = int(character[2:], 16)
        if point > 0x10FFFF or 0xD800 <= point < 0xE000:
            raise ValueError(f"{character} is not a character")
        return chr(point)
    if len(character) == 2 and character[1] not in _ESCAPES:
        raise ValueError(f"unknown escape {character}")
    return _ESCAPES[character[1]] if len(character) == 2 else character


def _set(inside: str) -> str:
    if inside == "^":
        return _ANY
    ranges = (
        "-".join(f"\\x{{{ord(_unescaped(end)):x}}}" for end in ends if end)
        for ends in _RANGE.findall(inside.removeprefix("^"))
    )
    return f"/[{'^' * inside.startswith('^')}{''.join(ranges)}]/"


def _token(word: str, tokenizer: Tokenizer) -> str:
    text = word.removeprefix("!")
    is_id = re.fullmatch(r"<\[[0-9]{1,9}]>", text)
    tokens = [int(text[2:-2])] if is_id else tokenizer.encode(text)
    if len(tokens) != 1:
        raise ValueError(f"{text[:40]} is not one token of this model")
    if word.startswith("!"):  # an end token would leave the grammar unfinished
        return f"<[^{','.join(map(str, sorted(tokenizer.end_tokens.union(tokens))))}]>"
    return f"<[{tokens[0]}]>"


def _repeated(item: _Item, word: str) -> _Item:
    counts = [int(count) for count in re.findall(r"\d+", word)]
    if counts != sorted(counts) or max(counts, default=0) > MOST_REPEATS:
        raise ValueError(f"the counts in {word} must rise, to at most {MOST_REPEATS}")
    if counts and not counts[-1] and (len(counts) == 2 or "," not in word):
        return _Item("text", "")
    return item._replace(repeat="".join(word.split()))


def _is_regular(rules: _Rules, uses: dict[str, set[str]]) -> bool:
    if any(item.kind == "token" for rule in rules.values() for branch in rule for item in branch):
        return False
    depths: dict[str, int] = {}
    try:
        for name in TopologicalSorter(uses).static_order():
            depths[name] = 1 + max((depths[used] for used in uses[name]), default=0)
    except CycleError:
        return False
    return max(depths.values()) <= MOST_DEPTH
