"""Grammar rules that hold a call's arguments to its tool's schema, in each syntax.

What llguidance cannot compile is left free, so that no tool is ever refused for its schema.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any

from stretto.chat.replies import objects, schemas
from stretto.chat.replies.formats import CallFormat, Tagged, quoted, to_json
from stretto.chat.replies.lark import ANYTHING, SHORT_SPACE, Lark, compiles, json_rule, string
from stretto.chat.replies.schemas import Schema
from stretto.chat.replies.shapes import SPACE, first_literal

_MOST_MEMBERS = 64  # a rule's parameter has one bit for each
_MOST_RULES = 2000  # for one tool; references can multiply a small schema without end
_DEEPEST = 8
_LONGEST_COUNTED = 1000
_NOTES = ("description", "title", "default", "examples")
_SCALARS = ("string", "number", "integer", "boolean", "null")
# What only llguidance's own rule for a schema enforces
_INTRICATE = {"patternProperties", "minProperties", "maxProperties", "prefixItems", "enum", "const"}
_SPELLINGS = {
    "null": "/null|None/",
    "boolean": "/[Tt]rue|[Ff]alse/",
    "integer": "/-?[0-9]+/",
    "number": r"/-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?/",
}
# With ANYTHING in its place, llguidance runs out of fuel to prove that a counted string is over.
_ANY_BYTES = r"~/[^\s\S]/"
_COMMA = '"," GAP?'
_JSON_KEY = r'/"[^"\\\x00-\x1f]{0,256}"/'


def arguments_rule(lark: Lark, form: CallFormat, schema: Schema, *, is_brief: bool) -> str:
    """The arguments and the tail of a call. JSON's brief rule keeps to the schema's order."""
    if isinstance(syntax := form.arguments, Tagged):
        return _TaggedRules(lark, syntax, form.tail, schema).arguments()
    if syntax.quote:
        rule = _QuotedRules(lark, syntax.quote, schema).arguments()
    elif is_brief or not (rule := _JsonRules(lark, schema).arguments()):
        closed = {"additionalProperties": False} if schemas.is_closed(schema) else {}
        rule = _json(lark, schema | closed | {"type": "object"}, {"type": "object"})
    return f"{rule} {lark.shape(form.tail)}"


def _json(lark: Lark, schema: Schema, fallback: Schema) -> str:
    rule = json_rule(schema)
    return lark.rule(rule if compiles(f"start: {rule}") else json_rule(fallback))


def _definitions(root: Schema) -> Schema:
    return {key: root[key] for key in ("$defs", "definitions") if key in root}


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
    firsts = [f"{rule} {rest}::{1 << bit:#x}" for bit, (rule, _) in enumerate(options)]
    if other and not required:
        firsts.append(f"{other} ({separator} {other})*")
    return lark.rule(" | ".join(firsts)) + ("" if required else "?")


def _items(schema: Schema, item: str, separator: str) -> str:
    low, high = (
        count if type(count := schema.get(key)) is int and 0 <= count <= _LONGEST_COUNTED else None
        for key in ("minItems", "maxItems")
    )
    if high == 0:
        return ""
    fewest = max((low or 0) - 1, 0)
    most = "" if high is None else max(high - 1, fewest)
    items = item if most == 0 else f"{item} ({separator} {item}){{{fewest},{most}}}"
    return f"({items}){'' if low else '?'}"


def _text(schema: Schema, ending: str) -> str:
    """A terminal for a raw string, which does not hold the terminal `ending`."""
    parts = []
    low, high = schema.get("minLength"), schema.get("maxLength")
    low, high = (n if type(n) is int and 0 <= n <= _LONGEST_COUNTED else "" for n in (low, high))
    if low or high != "":
        parts.append(f"/(?s:.{{{low or 0},{high}}})/")
    if isinstance(pattern := schema.get("pattern"), str):
        before = "" if pattern.startswith("^") else "(?s:.*)"
        after = "" if pattern.endswith("$") else "(?s:.*)"
        inner = re.sub(r"\\.|[/\x00-\x1f]", _in_lark, pattern.removeprefix("^").removesuffix("$"))
        parts.append(f"/{before}(?:{inner}){after}/")
    if not parts:
        return ANYTHING
    terminal = " & ".join([*parts, f"~({ANYTHING} {ending} {_ANY_BYTES})"])
    return terminal if compiles(f"start: TEXT\nTEXT: {terminal}") else ANYTHING


def _in_lark(found: re.Match[str]) -> str:
    return found[0] if len(found[0]) > 1 else f"\\x{ord(found[0]):02x}"


class _JsonRules:
    """llguidance keeps properties in their order, so objects and what holds them are made here.

    A model that writes another order would lose the optional ones that it had passed over.
    """

    def __init__(self, lark: Lark, root: Schema) -> None:
        self._lark, self._root, self._rules_left = lark, root, _MOST_RULES

    def arguments(self) -> str:
        """Nothing if there is no order to free, or if only llguidance can enforce the schema."""
        return self._object(self._root, ()) if self._is_separable else ""

    def container(self, schema: Schema) -> str:
        """Likewise for a value."""
        return self._container(schema, ()) if self._is_separable else ""

    @cached_property
    def _is_separable(self) -> bool:
        """Whether a value can follow its references with only the definitions beside it."""
        paths = re.findall(r'"\$ref": "([^"]*)"', to_json(self._root))
        return all(path.startswith(("#/$defs/", "#/definitions/")) for path in paths)

    def _value(self, schema: Any, within: tuple[Schema, ...]) -> str:
        schema = schemas.resolved(schema, self._root)
        if rule := self._container(schema, within):
            return rule
        # Without their notes, most values share a few rules.
        bare = {key: value for key, value in schema.items() if key not in _NOTES}
        bare |= _definitions(self._root) if '"$ref"' in to_json(bare) else {}
        kinds = dict.fromkeys(branch["type"] for branch in schemas.branches(schema, self._root))
        return _json(self._lark, bare, {"type": list(kinds)})

    def _container(self, schema: Schema, within: tuple[Schema, ...]) -> str:
        self._rules_left -= 1
        if len(within) > _DEEPEST or self._rules_left < 0 or any(schema is s for s in within):
            return ""
        if schema.keys() & {*_INTRICATE, "nullable"}:
            return ""
        lark, within = self._lark, (*within, schema)
        types = schemas.types(schema, self._root)
        if types == {"object"}:
            return self._object(schema, within)
        if schema.get("type") == "array" and not schema.keys() & {"allOf", "anyOf", "oneOf"}:
            item = self._container(schemas.resolved(schema.get("items"), self._root), within)
            return item and lark.rule(f'"[" GAP? {_items(schema, f"{item} GAP?", _COMMA)} "]"')
        branches = schemas.branches(schema, self._root)
        containers = [branch for branch in branches if branch["type"] not in _SCALARS]
        if len(containers) == 1 < len(branches) and (own := self._container(containers[0], within)):
            others = (
                self._value(branch, within) for branch in branches if branch not in containers
            )
            return lark.rule(" | ".join([own, *others]))
        return ""

    def _object(self, schema: Schema, within: tuple[Schema, ...]) -> str:
        lark, variants = self._lark, objects.variants(schema, self._root)
        if any(each.keys() & _INTRICATE or not _keys(each)[0] for each in variants):
            return ""

        def members(variant: Schema) -> str:
            def member(key: str | None, value: Any) -> str:
                if key is None:
                    declared = " | ".join(string(to_json(each)) for each in _keys(variant)[0])
                    name = lark.terminal(f"{_JSON_KEY} & ~({declared})")
                else:
                    name = string(to_json(key))
                return lark.rule(f'{name} GAP? ":" GAP? {self._value(value, within)} GAP?')

            return _members(lark, variant, member, _COMMA)

        return lark.rule(f'"{{" GAP? ({" | ".join(map(members, variants))}) "}}"')


class _TaggedRules:
    """A string ends where the parser ends it: at a closing tag that a sequel follows.

    The sequels are the first literals of an opening and of the tail. llguidance cannot look ahead,
    so the sequel is part of the string's rule, and each argument's rule begins after it.

    A sequel that the schema rules out may be text until it is whole. So it is allowed, and the
    right one is forced after it; the parser drops the false start.
    """

    def __init__(self, lark: Lark, syntax: Tagged, tail: str, root: Schema) -> None:
        self._lark, self._syntax, self._tail, self._root = lark, syntax, tail, root
        self._next, self._end = first_literal(syntax.opening), first_literal(tail)
        self._json = _JsonRules(lark, root)
        self._sequel = f"/{SPACE}/ ({string(self._next)} | {string(self._end)})"

    def arguments(self) -> str:
        lark, schema = self._lark, objects.flattened(self._root, self._root)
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
        sequel, argument = lark.new_name(), lark.new_name()

        def define(name: str, options: list[tuple[str, str]]) -> str:
            lines = (body if when == "true" else f"{body} %if {when}" for body, when in options)
            lark.define(f"{name}::_", "\n  | ".join(lines))
            return name

        go_on, end = (lark.rule(f"SPACE? {lark.literal(s)}") for s in (self._next, self._end))
        define(sequel, [(f"{go_on} {argument}::_", may_go_on), (end, may_end)])

        @cache
        def after(body: str | None) -> str:
            if body is None:
                return sequel
            to_next, to_end = (self._text_until(body, each) for each in (self._next, self._end))
            options = [(f"{to_next} {argument}::_", may_go_on), (to_end, may_end)]
            if required:
                options.append((f"{to_end} {go_on} {argument}::_", f"not({may_end})"))
            if not is_open:
                options.append((f"{to_next} {end}", f"is_ones([0:{len(keys)}])"))
            return define(lark.new_name(), options)

        options = [
            (f"{rule} {after(body)}::{step}", when)
            for key, value, step, when in members
            for rule, body in self._member(key, value)
        ]
        define(argument, options)
        return f"{lark.rule(f'{sequel}::0x0')} {lark.shape(self._tail.partition(self._end)[2])}"

    def _text_until(self, body: str, sequel: str) -> str:
        """A string that matches the terminal `body`, its closing tag, and the sequel."""
        lark, closing = self._lark, self._syntax.closing
        if not lark.has_control(closing):
            return lark.until(sequel, f"({body}) {string(closing)} /{SPACE}/")
        # No lexeme holds a control token, so only a free string can go on after one.
        more = lark.until(closing, f"{ANYTHING} & ~({self._sequel} {ANYTHING})")
        pieces = lark.until(closing, body) + (f" ({more})*" if body == ANYTHING else "")
        return f"{lark.rule(pieces)} {lark.until(sequel, f'/{SHORT_SPACE}/?')}"

    def _member(self, key: str | None, schema: Any) -> Iterator[tuple[str, str | None]]:
        """Rules for an argument. One that stops short of a string comes with its terminal."""
        lark, (opening, closing, padding) = self._lark, self._syntax
        opening = opening.partition(self._next)[2]
        name = string(key) if key else r'/[^<>"\n]{1,64}/'
        branches = schemas.branches(schema, self._root)
        strings = [branch for branch in branches if branch["type"] == "string"]
        others = [branch for branch in branches if branch["type"] != "string"]
        is_listed = all("enum" in branch for branch in strings)
        texts, values = [], []
        if is_listed:
            listed = (value for branch in strings for value in branch["enum"])
            texts = [lark.literal(closing, padding + value + padding) for value in listed]
        else:
            head = lark.shape(opening, key=name, is_string='"true"')
            yield lark.rule(head), self._body(strings if "$is_string" in opening else branches)
        if others and ("$is_string" in opening or is_listed):
            loose = {"type": list(dict.fromkeys(branch["type"] for branch in others))}
            if not (
                value := self._json.container(others[0] if len(others) == 1 else {"anyOf": others})
            ):
                value = _json(lark, {"anyOf": others, **_definitions(self._root)}, loose)
            if "boolean" in loose["type"]:  # as some templates write them
                value = f'({value} | "True" | "False")'
            values.append(f"{lark.literal(padding)} {value} {lark.literal(padding + closing)}")
        for is_string, options in (('"true"', texts), ('"false"', values)):
            if options:
                head = lark.shape(opening, key=name, is_string=is_string)
                yield lark.rule(f"{head} ({' | '.join(options)})"), None

    def _body(self, branches: list[Schema]) -> str:
        """A terminal for text that may be a string, or that may be read as another type."""
        _, closing, padding = self._syntax
        options: list[str] = []
        for branch in branches:
            if "enum" in branch:
                spelt = (v if isinstance(v, str) else to_json(v) for v in branch["enum"])
                options += map(string, spelt)
            elif branch["type"] == "string":
                options.append(_text(branch, f"{string(closing)} {self._sequel}"))
            else:
                options.append(_SPELLINGS.get(branch["type"], ANYTHING))
        if ANYTHING in options:
            return ANYTHING
        edge = string(padding) if padding else ""
        return f"{edge} ({' | '.join(options)}) {edge}"


class _QuotedRules:
    def __init__(self, lark: Lark, quote: str, root: Schema) -> None:
        self._lark, self._quote, self._root = lark, quote, root
        self._rules_left = _MOST_RULES

    def arguments(self) -> str:
        return self._object(self._root, 0)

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
                return f"{lark.literal(quote)} {lark.until(quote, _text(schema, string(quote)))}"
            case {"type": "object"}:
                return self._object(schema, depth)
            case {"type": "array"}:
                item = self._value(schema.get("items"), depth)
                return f'"[" {_items(schema, item, to_json(","))} "]"'
        return _json(lark, schema, {"type": schema["type"]})

    def _object(self, schema: Schema, depth: int) -> str:
        def member(key: str | None, value: Any) -> str:
            name = r'/[^:,{}<"\s]{1,64}:/' if key is None else string(f"{key}:")
            return self._lark.rule(f"{name} {self._value(value, depth)}")

        members = _members(self._lark, objects.flattened(schema, self._root), member, to_json(","))
        return f'"{{" {members} "}}"'
