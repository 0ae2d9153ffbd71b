"""The input of a stored response, in pages."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from stretto.api.responses.store import Stored
from stretto.api.wire import Json
from stretto.core.errors import RequestError
from stretto.core.fields import Fields


class _Query(Fields):
    after: str = ""
    limit: Annotated[int, Field(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"


def page_of_inputs(stored: Stored, parameters: Mapping[str, str]) -> Json:
    query, items = _Query.parse(dict(parameters)), dict[str, Json]()
    stem = stored.response["id"].removeprefix("resp_")
    for index, item in enumerate(stored.items):
        if isinstance(item, dict):
            # An id marks a place in the list, so each item needs one of its own.
            if not isinstance(id_ := item.get("id"), str) or not id_ or id_ in items:
                id_ = f"item_{stem}{index:x}"
            items[id_] = _in_full(item) | {"id": id_}
    ids = [*items] if query.order == "asc" else [*reversed(items)]
    if query.after:
        if query.after not in items:
            raise RequestError("after", "the response has no input item with that id")
        del ids[: ids.index(query.after) + 1]
    page = ids[: query.limit]
    return {
        "object": "list",
        "data": [items[id_] for id_ in page],
        "first_id": page[0] if page else None,
        "last_id": page[-1] if page else None,
        "has_more": len(ids) > len(page),
    }


def _in_full(item: Json) -> Json:
    """A request may leave out what the types of a listing require."""
    full: Json = {"type": "message", "status": "completed"} | item
    if full["type"] == "message" and isinstance(text := item.get("content"), str):
        part: dict[str, Any] = {"type": "input_text", "text": text}
        if item.get("role") == "assistant":
            part |= {"type": "output_text", "annotations": []}
        full["content"] = [part]
    return full
