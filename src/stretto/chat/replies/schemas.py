"""What can be told from a JSON Schema at a glance. A schema may be malformed in any way."""

from typing import Any

from stretto.core.fields import as_list

_JSON_TYPES = ["array", "boolean", "null", "number", "object", "string"]
_TYPE_NAMES = {str: "string", bool: "boolean", type(None): "null", list: "array", dict: "object"}
_MOST_REFERENCES = 16
_MOST_BRANCHES = 64

Schema = dict[str, Any]


def type_of(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "number")


def resolved(schema: Any, root: Schema) -> Schema:
    """Through references and `allOf` with one member. What cannot be followed allows anything."""
    for _ in range(_MOST_REFERENCES):
        match schema:
            case {"$ref": str(path)}:
                schema = root if path.startswith("#") else {}
                for key in path.split("/")[1:]:
                    schema = schema.get(key) if isinstance(schema, dict) else None
            case {"allOf": [only]} if "properties" not in schema:
                schema = only
            case _:
                return schema if isinstance(schema, dict) else {}
    return {}


def branches(schema: Any, root: Schema) -> list[Schema]:
    """Alternatives that each have one `type`. An `enum` holds only values of that type."""
    found, waiting = [], [schema]
    for _ in range(_MOST_BRANCHES):
        branch = resolved(waiting.pop(), root)
        match branch:
            case {"const": value}:
                found.append({"type": type_of(value), "enum": [value]})
            case {"enum": [_, *_] as values}:
                for kind in dict.fromkeys(map(type_of, values)):
                    found.append({"type": kind, "enum": [v for v in values if type_of(v) == kind]})
            case {"anyOf": [_, *_] as options} | {"oneOf": [_, *_] as options} if (
                "type" not in branch
            ):
                waiting += reversed(options)
            case _:
                rest = {key: value for key, value in branch.items() if key != "enum"}
                found += [rest | {"type": kind} for kind in _declared_types(branch)]
        if not waiting:
            return found
    return branches({}, root)


def types(schema: Any, root: Schema) -> set[str]:
    return {branch["type"].replace("integer", "number") for branch in branches(schema, root)}


def listed_strings(schema: Any, root: Schema) -> list[str]:
    strings = (branch for branch in branches(schema, root) if branch["type"] == "string")
    return [value for branch in strings for value in branch.get("enum", ())]


def properties(schema: Schema) -> Schema:
    given = schema.get("properties")
    return given if isinstance(given, dict) else {}


def required(schema: Schema) -> list[str]:
    given = schema.get("required")
    return [key for key in given if isinstance(key, str)] if isinstance(given, list) else []


def is_closed(schema: Schema) -> bool:
    """A tool that lists its parameters takes no others, unless it says so."""
    opening = ("additionalProperties", "patternProperties", "anyOf", "oneOf", "allOf")
    lists_all = "properties" in schema and properties(schema).keys() >= set(required(schema))
    return lists_all and all(schema.get(key, False) is False for key in opening)


def _declared_types(schema: Schema) -> list[str]:
    given = schema.get("type", "object" if "properties" in schema else None)
    return [kind for kind in (*_JSON_TYPES, "integer") if kind in as_list(given)] or _JSON_TYPES
