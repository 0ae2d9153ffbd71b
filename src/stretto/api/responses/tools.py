"""Responses' kinds of tools, as those of chat completions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from stretto.api.wire import Json
from stretto.core.errors import RequestError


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
            name, kind = flat_name(tool), tool["type"]
            namespace = str(tool.get("namespace") or "")
            self.origins[name] = Origin(tool["name"], namespace, kind == "custom")
            self.functions.append({"type": kind, kind: tool | {"name": name}})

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


def _flattened(declared: list[Any], namespace: Any = None) -> Iterator[Json]:
    for tool in declared:
        match tool:
            case {"type": "namespace", "tools": list(members)}:
                yield from _flattened(members, tool.get("name"))
            case {"type": "function", "function": dict(nested)}:  # as chat declares them
                yield nested | {"type": "function", "namespace": namespace}
            case {"type": "function" | "custom"}:
                yield tool | {"namespace": namespace}
