"""OpenAI's custom tools, which take free text, as functions with one string."""

import json
import re
from contextlib import suppress
from typing import Any

from pydantic import ValidationError, model_validator

from stretto.api.wire import Json
from stretto.chat.conversation import Function
from stretto.core.errors import RequestError
from stretto.core.fields import describe
from stretto.core.text import well_formed
from stretto.sampling.regular import lark_to_regex

# A regex is for the whole input, so its anchors say nothing. Escapes and sets are passed over.
_ANCHORS = re.compile(r"(\\.|\[(?:\\.|[^\]\\])*+\]?)|[\^$]", re.DOTALL)
_INPUT_OPENS = re.compile(r'\s*\{\s*"input"\s*:\s*"')
# Whole characters of a JSON string. The first half of a surrogate pair waits for what follows.
_CHARACTERS = re.compile(
    r'(?:[^"\\]+|\\[^u]|\\u[dD][89abAB]\w\w(?:\\u\w{4}|(?=[^\\]|\\[^u]))|\\u(?![dD][89abAB])\w{4})*+'
)


class CustomFunction(Function):
    @model_validator(mode="before")
    @classmethod
    def _as_function(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        description, limits = given.get("description") or "", {}
        # Chat nests the grammar in the format, and Responses does not.
        match given.get("format"):
            case {"grammar": {"syntax": str(syntax), "definition": str(grammar)}} | {
                "syntax": str(syntax),
                "definition": str(grammar),
            }:
                rule = f"The input must match this {syntax} grammar:\n{grammar}"
                description = f"{description}\n\n{rule}".lstrip()
                with suppress(ValueError):  # no tool is refused for what cannot be enforced
                    limits["pattern"] = _pattern(syntax, grammar)
        return given | {"description": description, "parameters": _parameters(limits)}

    @property
    def declaration(self) -> Json:
        """The model is shown the grammar as it was given, and not the pattern made from it."""
        shown = super().declaration
        return shown | {"function": shown["function"] | {"parameters": _parameters({})}}


class FreeText:
    """Takes a custom tool's text out of its arguments, as they are written."""

    def __init__(self) -> None:
        self.text, self._rest, self._opened, self._closed = "", "", False, False

    def feed(self, arguments: str) -> str:
        if self._closed:
            return ""
        self._rest += arguments
        if not self._opened:
            if not (opening := _INPUT_OPENS.match(self._rest)):
                return ""
            self._rest, self._opened = self._rest[opening.end() :], True
        whole = _CHARACTERS.match(self._rest)
        assert whole
        self._rest = self._rest[whole.end() :]
        self._closed = self._rest.startswith('"')
        try:
            piece = well_formed(json.loads(f'"{whole[0]}"', strict=False))
        except ValueError:
            piece = whole[0]
        self.text += piece
        return piece

    def finish(self, arguments: Json) -> str:
        """What is left, if the model has written its arguments in another form."""
        if self._opened:
            return ""
        self.text = next((value for value in arguments.values() if isinstance(value, str)), "")
        return self.text


def as_functions(tools: list[Any], choice: Any) -> Json:
    """The fields `tools` and `tool_choice`, with custom tools in the form of functions."""
    functions = [_as_function(tool, index) for index, tool in enumerate(tools)]
    return {"tools": functions, "tool_choice": _chosen(choice)}


def _as_function(tool: Any, index: int) -> Any:
    match tool:
        case {"type": "custom"}:
            try:
                return {"function": CustomFunction.model_validate(tool.get("custom"))}
            except ValidationError as error:
                field, problem = describe(error)
                place = f"tools[{index}].custom.{field}".removesuffix(".body")
                raise RequestError(place, problem) from None
    return tool


def _chosen(choice: Any) -> Any:
    match choice:
        case {"type": "custom", "custom": named}:
            return {"type": "function", "function": named}
        case {"allowed_tools": {"tools": list(tools)} as allowed}:
            return choice | {"allowed_tools": allowed | {"tools": [*map(_chosen, tools)]}}
    return choice


def _parameters(limits: Json) -> Json:
    return {
        "type": "object",
        "properties": {"input": {"type": "string", **limits}},
        "required": ["input"],
        "additionalProperties": False,
    }


def _pattern(syntax: str, grammar: str) -> str:
    if syntax == "lark":
        return f"^{lark_to_regex(grammar)}$"
    if syntax == "regex":
        return f"^(?:{_ANCHORS.sub(lambda found: found[1] or '', grammar)})$"
    raise ValueError(syntax)
