"""Grammar rules that hold a call's arguments to its tool's schema, in each syntax.

What llguidance cannot compile is left free, so that no tool is ever refused for its schema.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from stretto.chat.replies import schemas
from stretto.chat.replies.formats import CallFormat, Json, Tagged, quoted, to_json
from stretto.chat.replies.lark import ANYTHING, Lark, compiles, json_rule, string
from stretto.chat.replies.schemas import Schema
from stretto.chat.replies.shapes import SPACE, first_literal

_MOST_MEMBERS = 64  # a rule's parameter has one bit for each
_MOST_RULES = 2000  # for one tool; references can multiply a small schema without end
_DEEPEST = 8
_LONGEST_COUNTED = 1000


def arguments_rule(lark: Lark, form: CallFormat, schema: Schema) -> str:
    """The arguments and the tail of a call."""
    if isinstance(form.arguments, Tagged):
        return _TaggedRules(lark, form.arguments, form.tail, schema).arguments()
    return f"{_object_rule(lark, form.arguments, schema)} {lark.shape(form.tail)}"


def _object_rule(lark: Lark, syntax: Json, schema: Schema) -> str:
    if syntax.quote:
        return _QuotedRules(lark, syntax.quote, schema).arguments()
    closed = {"additionalProperties": False} if schemas.is_closed(schema) else {}
    return _json(lark, schema | closed | {"type": "object"}, {"type": "object"})


def _json(lark: Lark, schema: Schema, fallback: Schema) -> str:
    rule = json_rule(schema)
    return lark.rule(rule if compiles(f"start: {rule}") else json_rule(fallback))


def _keys(schema: Schema) -> tuple[list[str], int, bool]:
    """An object's keys, how many of the first are required, and whether it takes others."""
    required = dict.fromkeys(schemas.required(schema))
    keys = list(required | dict.fromkeys(schemas.properties(schema)))
    if len(keys) > _MOST_MEMBERS:
        return [], 0, True
    return keys, len(required), not schemas.is_closed(schema)


def _members(
    lark: Lark, schema: Schema, member: Callable[[str | None, Any], str], separator: str
) -> str:
    """An object's members in any order, each once. `member` makes one; None is for any key."""
    declared, (keys, required, is_open) = schemas.properties(schema), _keys(schema)
    options = [
        (member(key, declared.get(key)), f"set_bit({bit}) %if bit_clear({bit})")
        for bit, key in enumerate(keys)
    ]
    other = member(None, schema.get("additionalProperties")) if is_open else ""
    if not options:
        return f"({other} ({separator} {other})*)?" if other else ""
    # Other keys come last, or they would stand in for the declared ones.
    ending = f"({separator} {other})*" if other else '""'
    if required:
        ending = f"{lark.rule(ending) if other else ending} %if is_ones([0:{required}])"
    rest = lark.new_name()
    more = (f"{lark.rule(f'{separator} {rule}')} {rest}::{step}" for rule, step in options)
    lark.define(f"{rest}::_", "\n  | ".join([ending if required else lark.rule(ending), *more]))
    first = lark.rule(" | ".join(f"{o[0]} {rest}::{1 << bit:#x}" for bit, o in enumerate(options)))
    return first if required else f"{first}?"


def _text(schema: Schema, ending: str) -> str:
    """A terminal for a raw string."""
    parts = []
    low, high = schema.get("minLength"), schema.get("maxLength")
    low, high = (n if type(n) is int and 0 <= n <= _LONGEST_COUNTED else "" for n in (low, high))
    if low or high != "":
        parts.append(f"/(?s:.{{{low or 0},{high}}})/")
    if isinstance(pattern := schema.get("pattern"), str) and pattern.isprintable():
        before = "" if pattern.startswith("^") else "(?s:.*)"
        after = "" if pattern.endswith("$") else "(?s:.*)"
        inner = re.sub(r"\\.|/", _slash, pattern.removeprefix("^").removesuffix("$"))
        parts.append(f"/{before}(?:{inner}){after}/")
    if not parts:
        return ANYTHING
    terminal = " & ".join([*parts, f"~({ANYTHING} {string(ending)} {ANYTHING})"])
    return terminal if compiles(f"start: TEXT\nTEXT: {terminal}") else ANYTHING


def _slash(found: re.Match[str]) -> str:
    return r"\/" if found[0] == "/" else found[0]


class _TaggedRules:
    """A free string ends where the parser ends it: at a closing tag that a sequel follows.

    The sequels are the first literals of an opening and of the tail. llguidance cannot look ahead,
    so the sequel is part of the string's lexeme, and each argument's rule begins after it.
    """

    def __init__(self, lark: Lark, syntax: Tagged, tail: str, root: Schema) -> None:
        self._lark, self._syntax, self._tail, self._root = lark, syntax, tail, root
        self._next, self._end = first_literal(syntax.opening), first_literal(tail)
        # A lexeme holds no control token, and a closing tag that is one cannot be text.
        self._looks_ahead = not any(map(lark.has_control, (syntax.closing, self._next, self._end)))

    def arguments(self) -> str:
        lark, schema = self._lark, schemas.resolved(self._root, self._root)
        declared, (keys, required, is_open) = schemas.properties(schema), _keys(schema)
        if not (keys or is_open):
            return lark.shape(self._tail)
        # The rules' parameter has a bit for each key that has been written.
        may_end = f"is_ones([0:{required}])" if required else "true"
        may_go_on = "true" if is_open else f"not(is_ones([0:{len(keys)}]))"
        members: list[tuple[str | None, Any, str, str]] = [
            (key, declared.get(key), f"set_bit({bit})", f"bit_clear({bit})")
            for bit, key in enumerate(keys)
        ]
        if is_open:  # after the required keys, or they would stand in for those
            members.append((None, schema.get("additionalProperties"), "_", may_end))
        sequel, argument, text = (lark.new_name() for _ in range(3))

        def define(name: str, options: list[tuple[str, str]]) -> None:
            lines = (body if when == "true" else f"{body} %if {when}" for body, when in options)
            lark.define(f"{name}::_", "\n  | ".join(lines))

        options = [
            (f"{rule} {text if is_free else sequel}::{step}", when)
            for key, value, step, when in members
            for rule, is_free in self._member(key, value)
        ]
        define(argument, options)
        go_on, end = (lark.rule(f"SPACE? {lark.literal(s)}") for s in (self._next, self._end))
        define(sequel, [(f"{go_on} {argument}::_", may_go_on), (end, may_end)])
        if self._looks_ahead:
            either = f"and({may_end}, {may_go_on})"
            options = [
                (f"{self._text_until(self._next)} {argument}::_", either),
                (self._text_until(self._end), either),
                (f"{self._text_until(self._next, self._end)} {argument}::_", f"not({may_end})"),
                (self._text_until(self._end, self._next), f"not({may_go_on})"),
            ]
            define(text, options)
        return f"{lark.rule(f'{sequel}::0x0')} {lark.shape(self._tail.partition(self._end)[2])}"

    def _text_until(self, sequel: str, ruled_out: str = "") -> str:
        closing = f"{ANYTHING} {string(self._syntax.closing)}"
        lexeme = f"{closing} /{SPACE}/ {string(sequel)}"
        if ruled_out:
            # As the model spells it, it is refused at once, or most of it would stay in the string.
            wrong = f'/{SPACE}/ {string(ruled_out)} | "\\n"? {string(ruled_out[:2])}'
            lexeme = f"({lexeme}) & ~({closing} ({wrong}) {ANYTHING})"
        return self._lark.rule(lexeme, "[lazy]")

    def _member(self, key: str | None, schema: Any) -> Iterator[tuple[str, bool]]:
        """Rules for an argument, and whether each stops short of a free string."""
        lark, (opening, closing, padding) = self._lark, self._syntax
        opening = opening.partition(self._next)[2]
        name = string(key) if key else r'/[^<>"\n]{1,64}/'
        branches = schemas.branches(schema, self._root)
        strings = [branch for branch in branches if branch["type"] == "string"]
        others = [branch for branch in branches if branch["type"] != "string"]
        is_free = self._looks_ahead and any(
            "enum" not in branch and _text(branch, closing) == ANYTHING for branch in strings
        )
        texts = [] if is_free else [value for branch in strings for value in self._strings(branch)]
        values = []
        # Any text is a string, so other types need a rule only where the format tells them apart.
        if others and ("$is_string" in opening or all("enum" in branch for branch in strings)):
            definitions = {k: v for k, v in self._root.items() if k in ("$defs", "definitions")}
            loose = {"type": list(dict.fromkeys(branch["type"] for branch in others))}
            value = _json(lark, {"anyOf": others, **definitions}, loose)
            if "boolean" in loose["type"]:  # as some templates write them
                value = f'({value} | "True" | "False")'
            values.append(f"{lark.literal(padding)} {value} {lark.literal(padding + closing)}")
        if is_free:
            yield lark.rule(lark.shape(opening, key=name, is_string='"true"')), True
        for is_string, options in (('"true"', texts), ('"false"', values)):
            if options:
                head = lark.shape(opening, key=name, is_string=is_string)
                yield lark.rule(f"{head} ({' | '.join(options)})"), False

    def _strings(self, schema: Schema) -> list[str]:
        lark, (_, closing, padding) = self._lark, self._syntax
        if "enum" in schema:
            return [lark.literal(closing, padding + value + padding) for value in schema["enum"]]
        body = _text(schema, closing)
        if padding and body != ANYTHING:
            body = f"{string(padding)} ({body}) {string(padding)}"
        return [lark.until(closing, body)]


class _QuotedRules:
    def __init__(self, lark: Lark, quote: str, root: Schema) -> None:
        self._lark, self._quote, self._root = lark, quote, root
        self._rules_left = _MOST_RULES

    def arguments(self) -> str:
        return self._object(schemas.resolved(self._root, self._root), 0)

    @cached_property
    def _any(self) -> str:
        lark, name = self._lark, self._lark.new_name()
        member = f'/[^:,{{}}<"\\s]{{1,64}}/ ":" {name}'
        options = [self._branch({"type": kind}, 0) for kind in ("string", "number", "boolean")]
        options += '"null" | "None"', f'"[" ({name} ("," {name})*)? "]"'
        lark.define(name, " | ".join([*options, f'"{{" ({member} ("," {member})*)? "}}"']))
        return name

    def _value(self, schema: Any, depth: int) -> str:
        self._rules_left -= 1
        branches = schemas.branches(schema, self._root)
        if depth > _DEEPEST or self._rules_left < 0 or branches == schemas.branches({}, {}):
            return self._any
        return self._lark.rule(" | ".join(self._branch(branch, depth + 1) for branch in branches))

    def _branch(self, schema: Schema, depth: int) -> str:
        lark, quote = self._lark, self._quote
        match schema:
            case {"type": "null"}:
                return '"null" | "None"'
            case {"type": "string", "enum": values}:
                options = " | ".join(lark.literal(quote, value) for value in values)
                return f"{lark.literal(quote)} ({options})"
            case {"enum": values}:
                return " | ".join(lark.literal(quoted(value, quote)) for value in values)
            case {"type": "string"}:
                return f"{lark.literal(quote)} {lark.until(quote, _text(schema, quote))}"
            case {"type": "object"}:
                return self._object(schema, depth)
            case {"type": "array"}:
                return self._array(schema, depth)
        return _json(lark, schema, {"type": schema["type"]})

    def _array(self, schema: Schema, depth: int) -> str:
        item = self._value(schema.get("items"), depth)
        low, high = (
            count if type(count := schema.get(key)) is int and 0 <= count <= 100 else None
            for key in ("minItems", "maxItems")
        )
        if high == 0:
            return '"[]"'
        fewest = max((low or 0) - 1, 0)
        most = "" if high is None else max(high - 1, fewest)
        items = item if most == 0 else f'{item} ("," {item}){{{fewest},{most}}}'
        return f'"[" ({items}){"" if low else "?"} "]"'

    def _object(self, schema: Schema, depth: int) -> str:
        def member(key: str | None, value: Any) -> str:
            name = r'/[^:,{}<"\s]{1,64}:/' if key is None else string(f"{key}:")
            return self._lark.rule(f"{name} {self._value(value, depth)}")

        members = _members(self._lark, schema, member, to_json(","))
        return f'"{{" {members} "}}"'
