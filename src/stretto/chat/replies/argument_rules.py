"""Grammar rules that hold a call's arguments to its tool's schema, in each syntax.

What llguidance cannot compile is left free, so that no tool is ever refused for its schema.
"""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from stretto.chat.replies import schemas
from stretto.chat.replies.formats import Json, Tagged, quoted, to_json
from stretto.chat.replies.lark import ANYTHING, Lark, compiles, json_rule, string
from stretto.chat.replies.schemas import Schema

_MOST_MEMBERS = 64  # a rule's parameter has one bit for each
_MOST_RULES = 2000  # for one tool; references can multiply a small schema without end
_DEEPEST = 8
_LONGEST_COUNTED = 1000


def arguments_rule(lark: Lark, syntax: Json | Tagged, schema: Schema) -> str:
    if isinstance(syntax, Tagged):
        return _TaggedRules(lark, syntax, schema).arguments()
    if syntax.quote:
        return _QuotedRules(lark, syntax.quote, schema).arguments()
    closed = {"additionalProperties": False} if schemas.is_closed(schema) else {}
    return _json(lark, schema | closed | {"type": "object"}, {"type": "object"})


def _json(lark: Lark, schema: Schema, fallback: Schema) -> str:
    rule = json_rule(schema)
    return lark.rule(rule if compiles(f"start: {rule}") else json_rule(fallback))


def _members(
    lark: Lark, schema: Schema, member: Callable[[str | None, Any], str], separator: str = ""
) -> str:
    """An object's members in any order, each once. `member` makes one; None is for any key."""
    declared, required = schemas.properties(schema), dict.fromkeys(schemas.required(schema))
    keys = list(required | dict.fromkeys(declared))
    is_open = not schemas.is_closed(schema)
    if len(keys) > _MOST_MEMBERS:
        keys, required, is_open = [], {}, True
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
        ending = f"{lark.rule(ending) if other else ending} %if is_ones([0:{len(required)}])"
    rest = lark.new_name()
    more = (f"{lark.rule(f'{separator} {rule}')} {rest}::{step}" for rule, step in options)
    lark.define(f"{rest}::_", "\n  | ".join([ending if required else lark.rule(ending), *more]))
    if not separator:
        return lark.rule(f"{rest}::0x0")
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
    def __init__(self, lark: Lark, syntax: Tagged, root: Schema) -> None:
        self._lark, self._syntax, self._root = lark, syntax, root

    def arguments(self) -> str:
        return _members(self._lark, schemas.resolved(self._root, self._root), self._member)

    def _member(self, key: str | None, schema: Any) -> str:
        lark, (opening, closing, padding) = self._lark, self._syntax
        name = string(key) if key else r'/[^<>"\n]{1,64}/'
        branches = schemas.branches(schema, self._root)
        strings = [branch for branch in branches if branch["type"] == "string"]
        others = [branch for branch in branches if branch["type"] != "string"]
        texts = [value for branch in strings for value in self._strings(branch)]
        values = []
        # Any text is a string, so other types need a rule only where the format tells them apart.
        if others and ("$is_string" in opening or all("enum" in branch for branch in strings)):
            definitions = {k: self._root[k] for k in ("$defs", "definitions") if k in self._root}
            loose = {"type": list(dict.fromkeys(branch["type"] for branch in others))}
            value = _json(lark, {"anyOf": others, **definitions}, loose)
            if "boolean" in loose["type"]:  # as some templates write them
                value = f'({value} | "True" | "False")'
            values.append(f"{lark.literal(padding)} {value} {lark.literal(padding + closing)}")
        return lark.rule(
            " | ".join(
                f"{lark.shape(opening, key=name, is_string=is_string)} ({' | '.join(options)})"
                for is_string, options in (('"true"', texts), ('"false"', values))
                if options
            )
        )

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
