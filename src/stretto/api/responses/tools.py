"""Responses' kinds of tools, as the plain functions that a model knows."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from stretto.api.wire import Json
from stretto.core.errors import RequestError
from stretto.core.text import well_formed

_TEXT_ONLY = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
    "additionalProperties": False,
}
_INPUT_OPENS = re.compile(r'\s*\{\s*"input"\s*:\s*"')
# Whole characters of a JSON string. The first half of a surrogate pair waits for what follows.
_CHARACTERS = re.compile(
    r'(?:[^"\\]+|\\[^u]|\\u[dD][89abAB]\w\w(?:\\u\w{4}|(?=[^\\]|\\[^u]))|\\u(?![dD][89abAB])\w{4})*+'
)


class Origin(NamedTuple):
    """How the caller declared a tool."""

    name: str
    namespace: str = ""
    custom: bool = False  # it takes free text


def flat_name(item: Json) -> Any:
    name, namespace = item.get("name"), item.get("namespace")
    return f"{str(namespace).removesuffix('__')}__{name}" if namespace else name


class Tools:
    """Those that OpenAI's servers would run are left out."""

    def __init__(self, declared: list[Json]) -> None:
        self.functions: list[Json] = []
        self.origins: dict[str, Origin] = {}
        for tool in _flattened(declared):
            if not isinstance(tool.get("name"), str):
                raise RequestError("tools", "each needs a name")
            name, custom = flat_name(tool), tool["type"] == "custom"
            self.origins[name] = Origin(tool["name"], str(tool.get("namespace") or ""), custom)
            function = {"name": name, "description": _description(tool)}
            function["parameters"] = _TEXT_ONLY if custom else tool.get("parameters")
            given = {key: value for key, value in function.items() if value is not None}
            self.functions.append({"type": "function", "function": given})

    def choice(self, given: Any) -> Any:
        match given:
            case {"type": "function" | "custom", "name": str(name)}:
                if (flat := flat_name(given)) not in self.origins:
                    flat = next((key for key, o in self.origins.items() if o.name == name), flat)
                return {"type": "function", "function": {"name": flat}}
            case {"type": "allowed_tools", "tools": list(tools)}:
                named = [
                    self.choice(tool) for tool in tools if isinstance(tool, dict) and "name" in tool
                ]
                allowed = {"mode": given.get("mode", "auto"), "tools": named}
                return {"type": "allowed_tools", "allowed_tools": allowed}
        return given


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


def _flattened(declared: list[Any], namespace: Any = None) -> Iterator[Json]:
    for tool in declared:
        match tool:
            case {"type": "namespace", "tools": list(members)}:
                yield from _flattened(members, tool.get("name"))
            case {"type": "function", "function": dict(nested)}:  # as chat declares them
                yield nested | {"type": "function", "namespace": namespace}
            case {"type": "function" | "custom"}:
                yield tool | {"namespace": namespace}


def _description(tool: Json) -> Any:
    match tool:
        case {"type": "custom", "format": {"definition": str(grammar), "syntax": str(syntax)}}:
            rule = f"The input must match this {syntax} grammar:\n{grammar}"
            return f"{tool.get('description') or ''}\n\n{rule}".lstrip()
    return tool.get("description")
