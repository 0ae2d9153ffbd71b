"""Values that are read whole."""

import ast
import json
from typing import Any

from stretto.chat.replies import schemas
from stretto.chat.replies.formats import to_json
from stretto.chat.replies.json_reader import DEEPEST, scalar
from stretto.core.fields import nesting


def is_json(value: Any, deepest: int) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        return False
    return nesting(value) <= deepest


def json_object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and is_json(value, DEEPEST) else None


def python_value(source: str) -> Any:
    """A literal, or a call whose arguments are named literals as its arguments."""
    try:
        node = ast.parse(source.strip(), mode="eval").body
        if isinstance(node, ast.Call) and not node.args and all(k.arg for k in node.keywords):
            value = {keyword.arg: _literal(keyword.value) for keyword in node.keywords}
        else:
            value = _literal(node)
        return json.loads(json.dumps(value, allow_nan=False))
    except (SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError("not a literal") from None


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):  # JSON's constants
        return json.loads(node.id)
    return ast.literal_eval(node)


def typed(text: str, types: set[str]) -> str:
    """As JSON: of one of the types if it can be read so, and otherwise a string."""
    for parse in (lambda text: json.loads(scalar(text.strip()) or text), python_value):
        try:
            value = parse(text)
            if schemas.type_of(value) in types - {"string"} and is_json(value, DEEPEST):
                return to_json(value)
        except (ValueError, RecursionError):
            continue
    return to_json(text)
