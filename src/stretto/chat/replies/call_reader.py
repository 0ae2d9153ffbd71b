"""Calls in any format, read into names and pieces of JSON."""

import re
from collections.abc import Callable, Mapping

from stretto.chat.parts import Arguments, Call, Part
from stretto.chat.replies import objects, schemas
from stretto.chat.replies.formats import CallFormat, Json, Tagged, to_json
from stretto.chat.replies.json_reader import JsonReader, escaped, read_raw
from stretto.chat.replies.scanner import AHEAD, Reading, Scanner
from stretto.chat.replies.schemas import Schema
from stretto.chat.replies.shapes import SPACE, as_regex, first_literal
from stretto.chat.replies.values import typed

Tools = Mapping[str, Schema]  # the parameters of each, by name

NAME_START = "[A-Za-z0-9_]"
_ANY_NAME = NAME_START + r"[\w.-]{0,255}"
_BEGINNINGS = {
    "number": "-?[0-9]",
    "boolean": "[Tt]rue|[Ff]alse",
    "null": "null|None",
    "array": r"\[",
    "object": r"\{",
}
_SURELY_JSON = AHEAD + r'[\[{][\[{\s]{0,64}"'


def any_name(tools: Tools) -> str:
    return "|".join(map(re.escape, sorted(tools, key=len, reverse=True)))


class CallReader:
    def __init__(
        self, scanner: Scanner, form: CallFormat, tools: Tools, *, only_declared: bool
    ) -> None:
        self._scanner, self._form, self._tools = scanner, form, tools
        names = any_name(tools) + ("" if only_declared else f"|{_ANY_NAME}")
        after = f"{SPACE}{AHEAD}\\{{" if isinstance(form.arguments, Json) else f"{AHEAD}{SPACE}<"
        head = as_regex(form.head, names) + after
        self._first = as_regex(form.opening) + head
        self._next = None if form.separator is None else as_regex(form.separator) + head

    def read(self, emit: Callable[[Part], object]) -> Reading[bool | None]:
        """Whether the calls that begin here are well formed; None if none begins."""
        scanner, form = self._scanner, self._form
        if not (found := (yield from scanner.take(self._first))):
            return None

        def write(text: str) -> None:
            emit(Arguments(text))

        while found:
            emit(Call(found["name"]))
            if isinstance(syntax := form.arguments, Json):
                is_whole = yield from JsonReader(scanner, write, syntax.quote).read()
            else:
                is_whole = yield from self._tagged(syntax, self._tools.get(found["name"]), write)
            if not (is_whole and (yield from self._expect(form.tail))):
                return False
            found = (yield from scanner.take(self._next)) if self._next else None
        if self._next and scanner.was_cut:
            scanner.drop_unfinished(self._next)
        return (yield from self._expect(form.closing))

    def drop_unfinished(self) -> None:
        """The head of a call that a limit cut is not text."""
        if self._scanner.was_cut and self._form.marker:
            self._scanner.drop_unfinished(self._first, self._form.marker)

    def _expect(self, shape: str) -> Reading[bool]:
        if not shape or (yield from self._scanner.take(as_regex(shape))):
            return True
        self._scanner.drop_unfinished(as_regex(shape))
        return False

    def _tagged(
        self, syntax: Tagged, schema: Schema | None, write: Callable[[str], None]
    ) -> Reading[bool]:
        scanner, root = self._scanner, schema or {}
        before, is_whole = "", True
        parameters = objects.flattened(root, root)
        declared, missing = schemas.properties(parameters), set(schemas.required(parameters))
        # After a sequel that the schema rules out, the grammar forces the other one.
        go_on, end = (
            SPACE + re.escape(first_literal(s)) for s in (syntax.opening, self._form.tail)
        )
        opening, surplus = as_regex(syntax.opening), f"{go_on}{AHEAD}{end}"
        reopening = f"(?:{end})?{opening}"
        write("{")
        while is_whole and (found := (yield from scanner.take(reopening if missing else opening))):
            write(f"{before}{to_json(found['key'])}: ")
            missing.discard(found["key"])
            before = ", "
            own = declared.get(found["key"])
            types, strings = schemas.types(own, root), schemas.listed_strings(own, root)
            if stated := found.groupdict().get("is_string"):
                types, strings = {"string"} if stated == "true" else set(_BEGINNINGS), []
            if syntax.padding:
                yield from scanner.take(re.escape(syntax.padding))
            is_whole = yield from self._value(syntax, types, strings, write)
        yield from scanner.take(surplus)
        scanner.drop_unfinished(reopening if missing and scanner.was_cut else opening)
        scanner.drop_unfinished(surplus)
        if not scanner.was_cut or (yield from scanner.peek()):
            write("}")
        return is_whole

    def _value(
        self, syntax: Tagged, types: set[str], strings: list[str], write: Callable[[str], None]
    ) -> Reading[bool]:
        """The `strings` are strings, whatever they look like."""
        scanner = self._scanner
        # A closing tag that neither an argument nor the call's end follows is part of the value.
        sequels = "|".join(re.escape(first_literal(s)) for s in (syntax.opening, self._form.tail))
        padding = f"(?:{re.escape(syntax.padding)})?"
        ending = f"{padding}{re.escape(syntax.closing)}{AHEAD}{SPACE}(?:{sequels})"
        firsts = syntax.padding + syntax.closing[0]

        if "string" not in types and (yield from scanner.take(_SURELY_JSON)):
            is_whole = yield from JsonReader(scanner, write).read()
            return (yield from read_raw(scanner, firsts, ending, len)) and is_whole
        others = "|".join(_BEGINNINGS[kind] for kind in sorted(types - {"string"}))
        if "string" in types and not (others and (yield from scanner.take(f"{AHEAD}(?:{others})"))):
            write('"')
            is_whole = yield from read_raw(scanner, firsts, ending, lambda s: write(escaped(s)))
            if is_whole or not scanner.was_cut:
                write('"')
            return is_whole
        pieces: list[str] = []
        is_whole = yield from read_raw(scanner, firsts, ending, pieces.append)
        if is_whole or not scanner.was_cut:
            text = "".join(pieces)
            write(to_json(text) if text in strings else typed(text, types))
        return is_whole
