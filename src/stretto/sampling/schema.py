"""JSON Schemas as callers write them, to ones that llguidance compiles and a small model ends."""

import json
import re
from collections.abc import Iterator
from typing import Any

from stretto.core.fields import nesting
from stretto.sampling.depth import LARK_LITERAL, check_schema

MOST_NESTING = 100  # of JSON objects and arrays
MOST_PROPERTIES = 1000  # of one object; the time to compile grows with its square
MOST_SUBSCHEMAS = 10_000
JSON_SPACE = r"[ ]|\r?\n[ \t]{0,32}"  # unbounded, it is a place where a model can stay for ever

_OPTIONS = {
    "lenient": True,  # keywords and formats that it cannot enforce are ignored
    "coerce_one_of": True,
    # Without this, a model that escapes a letter is steered to a control character.
    "json_allow_general_unicode_escapes": True,
    "whitespace_pattern": JSON_SPACE,
}
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_CHILDREN = ("items", "prefixItems", "additionalItems", "additionalProperties")
_COMBINERS = ("allOf", "anyOf", "oneOf")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_WIDEST = 1e18
_BEYOND_REGULAR = re.compile(r"\(\?<?[=!]|(?<!\\)\\[1-9bBk]")
_EMBEDDED = re.compile(LARK_LITERAL + r"|(%json\s*)(?={)")

Schema = dict[str, Any]


def schema_to_lark(text: str) -> str:
    """Raises ValueError."""
    schema = json.loads(text)
    if schema is not True and not isinstance(schema, dict):
        raise ValueError("a schema is a JSON object")
    return f"start: %json {_prepared({} if schema is True else schema)}"


def with_prepared_schemas(lark: str) -> str:
    """The Lark grammar, with each `%json {...}` in it prepared as `schema_to_lark` does."""
    parts, done, at = [], 0, 0
    while found := _EMBEDDED.search(lark, at):
        at = found.end()
        if found[1]:
            schema, end = json.JSONDecoder().raw_decode(lark, at)
            parts += [lark[done:at], _prepared(schema)]
            done = at = end
    return "".join([*parts, lark[done:]])


def _prepared(root: Schema) -> str:
    if nesting(root) > MOST_NESTING:
        raise ValueError(f"a schema may nest at most {MOST_NESTING} deep")
    check_schema(root)
    schemas = list(_subschemas(root))
    if len(schemas) > MOST_SUBSCHEMAS:
        raise ValueError(f"a schema may have at most {MOST_SUBSCHEMAS} schemas within it")
    # Where one object is described in parts, closing a part would forbid the others' properties.
    may_close = not any(map(_is_in_parts, schemas))
    for schema in schemas:
        _repair(schema)
        properties, required = schema.get("properties"), schema.get("required", [])
        if isinstance(properties, dict) and len(properties) > MOST_PROPERTIES:
            raise ValueError(f"an object may have at most {MOST_PROPERTIES} properties")
        if may_close and isinstance(properties, dict) and properties:  # as llama.cpp does
            is_complete = all(isinstance(name, str) and name in properties for name in required)
            if is_complete and "minProperties" not in schema:
                schema.setdefault("additionalProperties", False)
    own = root.get("x-guidance")
    root["x-guidance"] = _OPTIONS | (own if isinstance(own, dict) else {})
    return json.dumps(root, allow_nan=False)


def _subschemas(schema: Any) -> Iterator[Schema]:
    if isinstance(schema, list):
        for each in schema:
            yield from _subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for key in _MAPS:
            if isinstance(schema.get(key), dict):
                yield from _subschemas(list(schema[key].values()))
        yield from _subschemas([schema[key] for key in _CHILDREN + _COMBINERS if key in schema])


def _is_in_parts(schema: Schema) -> bool:
    parts = sum(key in schema for key in ("properties", "$ref", *_COMBINERS))
    return parts > 1 or (isinstance(schema.get("allOf"), list) and len(schema["allOf"]) > 1)


def _repair(schema: Schema) -> None:
    """Reads OpenAPI's and older drafts' forms, and drops what no grammar can enforce."""
    if not isinstance(schema.get("required", []), list):
        del schema["required"]
    if isinstance(kind := schema.get("type"), str):
        is_nullable = schema.get("nullable") is True and kind.lower() != "null"
        schema["type"] = [kind.lower(), "null"] if is_nullable else kind.lower()
    if isinstance(pattern := schema.get("pattern"), str) and _BEYOND_REGULAR.search(pattern):
        del schema["pattern"]
    for key in _BOUNDS:
        if isinstance(bound := schema.get(key), int | float) and abs(bound) > _WIDEST:
            del schema[key]
