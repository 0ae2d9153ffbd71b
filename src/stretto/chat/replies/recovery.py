"""Calls that a model wrote in another form than its own, or inside its reasoning.

They count only if they are complete, name declared tools and end the reply. So their text is held
from where one may begin until that is settled, and never read twice.
"""

import json
import re
from dataclasses import replace
from typing import Any

from stretto.chat.parts import Arguments, Call, Part
from stretto.chat.replies import formats, objects, schemas
from stretto.chat.replies.call_reader import CallReader, Tools, any_name
from stretto.chat.replies.formats import CallFormat, to_json
from stretto.chat.replies.json_reader import BLANK, JsonReader
from stretto.chat.replies.scanner import AHEAD, Reading, Scanner
from stretto.chat.replies.shapes import SPACE
from stretto.chat.replies.values import json_object, python_value
from stretto.core.fields import as_list

_TAGGED = (
    *(formats.QWEN_XML, formats.FUNCTION_XML, formats.FUNCTION_JSON),
    *(formats.KEY_VALUE_XML, formats.GEMMA),
)
_BARE_GEMMA = replace(formats.GEMMA, head="call:$name", tail="")
_TAG = r"<(?P<tag>tool_call|tool_calls|tool_code|function_call|tools)>"
_FENCE = r"```(?:json|tool_code|tool_call)?[ ]?\n"
_NAME_KEYS = ("name", "tool", "tool_name", "function")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_CALL_KEYS = (*_NAME_KEYS, *_ARGUMENT_KEYS, "type", "id")
_OBJECT = rf'(?:\[{SPACE})?\{{{SPACE}"(?:{"|".join(_CALL_KEYS)})"'
_UNQUOTED = re.compile(r"""[^()"'\\]+""")
_SENTENCE_END = re.compile(r"(?<!e\.g)[.!?]\s|\n")
_EXAMPLE = re.compile(
    r"\b(?:(?:for|an) example(?![\w/-]|\.\w)|for instance\b|e\.g\.|examples?(?: calls?| usage)?\W*$"
    r"|(?:would|could|might) (?:look|be)\b|looks? like(?: this| so)?\W*$"
    r"|you (?:can|could|would|might) (?:call|write|use|send)\b)",
    re.IGNORECASE,
)


def _announces_example(text: str) -> bool:
    """By its last sentence. The form of an example is that of a call, so only words can tell."""
    return bool(_EXAMPLE.search(_SENTENCE_END.split(text.rstrip())[-1]))


class Recovery:
    def __init__(self, scanner: Scanner, native: CallFormat, tools: Tools) -> None:
        self._scanner, self._tools = scanner, tools
        forms = dict.fromkeys((native, *_TAGGED) if native.marker else _TAGGED)
        self._readers = [
            (form.marker[0], CallReader(scanner, form, tools, only_declared=True)) for form in forms
        ]
        self._bare_gemma = CallReader(scanner, _BARE_GEMMA, tools, only_declared=True)
        self._signature = rf"(?P<name>{any_name(tools)}){AHEAD}\("
        self._body = rf"{SPACE}{AHEAD}(?:{_OBJECT}|(?:{any_name(tools)})\()"
        markers = "|".join(re.escape(form.marker) for form in forms)
        self._fenced_marker = rf"```(?:xml|json|tool_code|tool_call)?[ ]?\n{AHEAD}(?:{markers})"
        # The characters at which a call may begin in the middle of a line
        self.firsts = "".join(first for first, _ in self._readers)

    def read(
        self, *, starts_line: bool, starts_answer: bool, is_in_code: bool, after: str
    ) -> Reading[list[Part] | str]:
        """The calls that end the reply from here, or else the text that was read to find out.

        They come `after` this text, which may say that they are only an example.
        """
        scanner = self._scanner
        record = scanner.record = []
        parts: list[Part] = []
        try:
            if is_in_code and (yield from scanner.peek()) == "`":  # it opens no fence
                return ""
            is_fenced = starts_line and (yield from scanner.take(self._fenced_marker))
            while (yield from self._calls(parts, starts_line, starts_answer and not parts)):
                yield from scanner.take_all(BLANK)
                is_closed = (is_fenced or is_in_code) and (yield from scanner.take("```"))
                if is_closed and is_fenced:
                    yield from scanner.take_all(BLANK)
                elif is_closed:
                    break
                if not (yield from scanner.peek()):
                    is_text = scanner.was_cut or _announces_example(after)
                    return "".join(record) if is_text else parts
                if is_closed:
                    break
                starts_line = True
            return "".join(record)
        finally:
            scanner.record = None

    def _calls(self, parts: list[Part], starts_line: bool, starts_answer: bool) -> Reading[bool]:
        scanner = self._scanner
        character = yield from scanner.peek()
        for first, reader in self._readers:
            if first == character and (whole := (yield from reader.read(parts.append))) is not None:
                return whole
        if character == "<" and (found := (yield from scanner.take(_TAG + self._body))):
            return (yield from self._wrapped(parts, f"</{found['tag']}>"))
        if not starts_line:  # a form without tags inside a sentence is prose
            return False
        if character == "`" and (yield from scanner.take(_FENCE + self._body)):
            return (yield from self._wrapped(parts, "```"))
        if (whole := (yield from self._bare_gemma.read(parts.append))) is not None:
            return whole
        return (yield from self._bare(parts, starts_answer and len(self._tools) == 1))

    def _wrapped(self, parts: list[Part], closing: str) -> Reading[bool]:
        while (yield from self._bare(parts)):
            yield from self._scanner.take_all(BLANK)
            if (yield from self._scanner.take(closing)) or not (yield from self._scanner.peek()):
                return True
        return False

    def _bare(self, parts: list[Part], may_be_arguments: bool = False) -> Reading[bool]:
        scanner = self._scanner
        calls: list[tuple[str, Any] | None]
        if found := (yield from scanner.take(self._signature)):
            try:
                calls = [(found["name"], python_value("f" + (yield from self._parenthesis())))]
            except ValueError:
                return False
        elif (yield from scanner.take(AHEAD + (r"[\[{]" if may_be_arguments else _OBJECT))):
            pieces: list[str] = []
            if not (yield from JsonReader(scanner, pieces.append).read()):
                return False
            value = json.loads("".join(pieces))
            calls = list(map(self._as_call, as_list(value)))
            if may_be_arguments and calls == [None]:
                calls = [self._as_arguments(value)]
        else:
            return False
        for name, arguments in filter(None, calls):
            parts += Call(name), Arguments(to_json(arguments))
        return bool(calls) and all(calls)

    def _parenthesis(self) -> Reading[str]:
        scanner, pieces = self._scanner, []
        depth, quote = 0, ""
        while character := (yield from scanner.peek()):
            pieces.append((yield from scanner.take_some(_UNQUOTED)) or scanner.take_one())
            if character == "\\":
                yield from scanner.peek()
                pieces.append(scanner.take_one())
            elif character in "\"'" and quote in ("", character):
                quote = "" if quote else character
            elif character in "()" and not quote:
                depth += 1 if character == "(" else -1
                if not depth:
                    break
        return "".join(pieces)

    def _as_call(self, value: Any) -> tuple[str, Any] | None:
        if isinstance(value, dict) and isinstance(value.get("function"), dict):
            value = value["function"]
        if not isinstance(value, dict) or value.keys() - _CALL_KEYS:
            return None
        name = next((value[key] for key in _NAME_KEYS if key in value), None)
        arguments = next((value[key] for key in _ARGUMENT_KEYS if key in value), None)
        if isinstance(arguments, str):
            arguments = json_object(arguments)
        is_call = isinstance(name, str) and name in self._tools and isinstance(arguments, dict)
        return (str(name), arguments) if is_call else None

    def _as_arguments(self, value: Any) -> tuple[str, Any] | None:
        [(name, root)] = self._tools.items()
        schema = objects.flattened(root, root)
        if not (isinstance(value, dict) and value):
            return None
        fits = set(schemas.required(schema)) <= value.keys() <= schemas.properties(schema).keys()
        return (name, value) if fits else None
