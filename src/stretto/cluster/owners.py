"""Which replica made a reply: only that one has it stored, or can end its reasoning."""

import re
from collections import OrderedDict
from typing import Any

_MOST_REPLIES = 2**17
# A response's id and those of its items share these digits.
_STEM = r"[a-z]+[_-]([0-9a-f]{28})"
_ID = re.compile(_STEM)
_ID_IN_REPLY = re.compile(rf'"id":"{_STEM}'.encode())
_HEAD = 512  # bytes of a reply or of an event, within which its id stands


class Owners:
    def __init__(self) -> None:
        self._names: OrderedDict[str, str] = OrderedDict()

    def note(self, name: str, reply: bytes) -> bool:
        """Whether this piece of a reply had its id."""
        if found := _ID_IN_REPLY.search(reply, 0, _HEAD):
            self._names[stem := found[1].decode()] = name
            self._names.move_to_end(stem)
            if len(self._names) > _MOST_REPLIES:
                self._names.popitem(last=False)
        return bool(found)

    def of(self, stems: list[str]) -> str:
        return next((self._names[stem] for stem in stems if stem in self._names), "")


def stems_in(path: str, body: dict[str, Any]) -> list[str]:
    """Of the earlier replies that a request names, the weightiest first."""
    items = body["input"] if isinstance(body.get("input"), list) else []
    references = (i.get("id") for i in reversed(items) if _is_reference(i))
    ids = *path.split("/"), body.get("previous_response_id"), body.get("id"), *references
    return [found[1] for id_ in ids if isinstance(id_, str) and (found := _ID.match(id_))]


def _is_reference(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") == "item_reference"
