"""An object that a schema describes in parts, as plain ones that list all their properties."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from stretto.chat.replies.schemas import Schema, properties, required, resolved

_PARTS = ("allOf", "anyOf", "oneOf", "if", "then", "else", "dependentSchemas")
_MOST_VARIANTS = 16
_MOST_PARTS = 128  # references can multiply a small schema without end


def variants(schema: Any, root: Schema) -> list[Schema]:
    """One for each choice of `oneOf` or `anyOf`. Properties under a condition are optional."""
    found = _variants(schema, root, iter(range(_MOST_PARTS)))
    if len(found) == 1:
        return found
    everything = _either(found)
    return [
        each if each.get("additionalProperties") is False else _with_optional(each, everything)
        for each in found
    ]


def flattened(schema: Any, root: Schema) -> Schema:
    """One object that allows all that its variants do."""
    return _either(variants(schema, root))


def _variants(schema: Any, root: Schema, visits: Iterator[int]) -> list[Schema]:
    if next(visits, None) is None:
        return [{"additionalProperties": True}]
    schema = resolved(schema, root)

    def of_any(parts: Any) -> list[Schema]:
        return [each for part in _first_parts(parts) for each in _variants(part, root, visits)]

    found = [{key: value for key, value in schema.items() if key not in _PARTS}]
    groups = [schema.get("anyOf"), schema.get("oneOf")]
    for group in groups + [[part] for part in _first_parts(schema.get("allOf"))]:
        if options := of_any(group):
            if len(found) * len(options) > _MOST_VARIANTS:
                options = [_either(options)]
            found = [_both(one, other, root) for one, other in product(found, options)]
    conditional = [schema[key] for key in ("then", "else") if key in schema]
    if isinstance(dependent := schema.get("dependentSchemas"), dict):
        conditional += dependent.values()
    if options := of_any(conditional):
        found = [_with_optional(each, _either(options)) for each in found]
    return found


def _both(one: Schema, other: Schema, root: Schema) -> Schema:
    merged = one | other | {"required": [*dict.fromkeys(required(one) + required(other))]}
    if "properties" in merged:
        first, second = properties(one), properties(other)
        merged["properties"] = (first | second) | {
            key: resolved(first[key], root) | resolved(second[key], root)
            for key in first.keys() & second.keys()
        }
    return merged


def _either(options: list[Schema]) -> Schema:
    if len(options) == 1:
        return options[0]
    values: dict[str, list[Any]] = {}
    for option in options:
        for key, value in properties(option).items():
            if value not in values.setdefault(key, []):
                values[key].append(value)
    always = set.intersection(*(set(required(option)) for option in options))
    either: Schema = {"required": [key for key in required(options[0]) if key in always]}
    if values:
        either["properties"] = {k: v[0] if len(v) == 1 else {"anyOf": v} for k, v in values.items()}
    keys = ("additionalProperties", "patternProperties")
    if any(option.get(key, False) is not False for option in options for key in keys):
        either["additionalProperties"] = True
    return either


def _with_optional(schema: Schema, other: Schema) -> Schema:
    own = properties(schema)
    added = {key: value for key, value in properties(other).items() if key not in own}
    return schema | {"properties": own | added} if added else schema


def _first_parts(given: Any) -> list[Any]:
    return given[:_MOST_PARTS] if isinstance(given, list) else []
