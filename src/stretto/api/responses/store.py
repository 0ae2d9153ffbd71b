"""Finished responses, for `previous_response_id`. They are kept in memory, and apart by API key."""

import json
import secrets
import threading
from collections import OrderedDict
from typing import Any, NamedTuple

from stretto.api.wire import Json, encode_json

MOST_RESPONSES = 1000
MOST_BYTES = 128 * 2**20

_INDEX_DIGITS = 4


class Stored(NamedTuple):
    items: list[Any]  # all of its input, that of earlier responses included
    response: Json


def new_response_id() -> str:
    return f"resp_{secrets.token_hex(14)}{'0' * _INDEX_DIGITS}"


def item_id(prefix: str, response_id: str, index: int) -> str:
    """It names its response, so that a reference to it needs no table."""
    return f"{prefix}_{_stem(response_id)}{index:0{_INDEX_DIGITS}x}"


class ResponseStore:
    """When it is full, those that were used longest ago go."""

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[str, str], bytes] = OrderedDict()
        self._size, self._lock = 0, threading.Lock()

    def add(self, tenant: str, stored: Stored) -> None:
        data = encode_json(stored)
        with self._lock:
            self._entries[tenant, stored.response["id"]] = data
            self._size += len(data)
            while len(self._entries) > MOST_RESPONSES or self._size > MOST_BYTES:
                self._size -= len(self._entries.popitem(last=False)[1])

    def get(self, tenant: str, response_id: str) -> Stored | None:
        with self._lock:
            if data := self._entries.get((tenant, response_id)):
                self._entries.move_to_end((tenant, response_id))
        return Stored(*json.loads(data)) if data else None

    def resolved(self, tenant: str, items: list[Any]) -> list[Any]:
        """With references to output items replaced by those, or left out if they are gone."""
        known: dict[str, Json] = {}
        asked, found = set(), []
        for item in items:
            match item:
                case {"type": "item_reference", "id": str(id_)}:
                    if (owner := f"resp_{_stem(id_)}{'0' * _INDEX_DIGITS}") not in asked:
                        asked.add(owner)
                        if stored := self.get(tenant, owner):
                            known |= {each["id"]: each for each in stored.response["output"]}
                    found += [known[id_]] if id_ in known else []
                case _:
                    found.append(item)
        return found

    def remove(self, tenant: str, response_id: str) -> bool:
        with self._lock:
            self._size -= len(data := self._entries.pop((tenant, response_id), b""))
        return bool(data)


def _stem(id_: str) -> str:
    return id_.partition("_")[2][:-_INDEX_DIGITS]
