"""Finished responses, for `previous_response_id`. They are kept in memory, and apart by API key."""

import io
import pickle
import secrets
import threading
from collections import OrderedDict
from typing import Any, NamedTuple

from stretto.api.wire import Json

MOST_RESPONSES = 1000
MOST_BYTES = 128 * 2**20
MOST_SHARED_BYTES = 512 * 2**20  # of long texts, which are mostly images

_LONG_TEXT = 2**15
_INDEX_DIGITS = 4

Key = tuple[str, str]  # a tenant, and a response's id


class Stored(NamedTuple):
    items: list[Any]  # all of its input, that of earlier responses included
    response: Json


def new_response_id() -> str:
    return f"resp_{secrets.token_hex(14)}{'0' * _INDEX_DIGITS}"


def item_id(prefix: str, response_id: str, index: int) -> str:
    """It names its response, so that a reference to it needs no table."""
    return f"{prefix}_{_stem(response_id)}{index:0{_INDEX_DIGITS}x}"


class _Entry(NamedTuple):
    data: bytes  # pickled, without its long texts
    texts: list[str]


class ResponseStore:
    """When it is full, those that were used longest ago go.

    Every turn repeats the images and long results before it, so each of those is kept once.
    """

    def __init__(self) -> None:
        self._entries: OrderedDict[Key, _Entry] = OrderedDict()
        self._texts: dict[tuple[str, str], tuple[str, int]] = {}  # with their numbers of entries
        self._size, self._shared_size, self._lock = 0, 0, threading.Lock()

    def add(self, tenant: str, stored: Stored) -> None:
        (packer := _Packer(file := io.BytesIO())).dump(stored)
        data, key = file.getvalue(), (tenant, stored.response["id"])
        if len(data) > MOST_BYTES or sum(map(_size, packer.texts)) >= MOST_SHARED_BYTES:
            return  # it would push out all the others, and then itself
        self._keep(key, _Entry(data, list(packer.texts)))

    def entries(self) -> dict[Key, _Entry]:
        """What `restore` takes, in the order of their last use."""
        with self._lock:
            return dict(self._entries)

    def restore(self, entries: dict[Key, _Entry]) -> None:
        for key, entry in entries.items():
            self._keep(key, entry)

    def get(self, tenant: str, response_id: str) -> Stored | None:
        with self._lock:
            if entry := self._entries.get((tenant, response_id)):
                self._entries.move_to_end((tenant, response_id))
        return _Unpacker(entry).load() if entry else None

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
            return self._drop((tenant, response_id))

    def _keep(self, key: Key, entry: _Entry) -> None:
        with self._lock:
            self._drop(key)
            self._entries[key] = _Entry(
                entry.data, [self._share(key[0], t, 1) for t in entry.texts]
            )
            self._size += len(entry.data)
            while len(self._entries) > MOST_RESPONSES or self._size > MOST_BYTES:
                self._drop(next(iter(self._entries)))
            while self._shared_size > MOST_SHARED_BYTES:
                self._drop(next(old for old, each in self._entries.items() if each.texts))

    def _drop(self, key: Key) -> bool:
        if entry := self._entries.pop(key, None):
            self._size -= len(entry.data)
            for text in entry.texts:
                self._share(key[0], text, -1)
        return bool(entry)

    def _share(self, tenant: str, text: str, change: int) -> str:
        """Changes the number of entries that hold a text, and gives the one copy of it."""
        text, before = self._texts.pop((tenant, text), (text, 0))
        if after := before + change:
            self._texts[tenant, text] = text, after
        self._shared_size += _size(text) * (bool(after) - bool(before))
        return text


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.texts: dict[str, int] = {}

    def persistent_id(self, value: Any) -> int | None:
        is_long = type(value) is str and len(value) >= _LONG_TEXT
        return self.texts.setdefault(value, len(self.texts)) if is_long else None


class _Unpacker(pickle.Unpickler):
    """It reads only what this server has packed."""

    def __init__(self, entry: _Entry) -> None:
        super().__init__(io.BytesIO(entry.data))
        self._texts = entry.texts

    def persistent_load(self, number: int) -> str:
        return self._texts[number]


def _size(text: str) -> int:
    return len(text) * (1 if text.isascii() else 4)


def _stem(id_: str) -> str:
    return id_.partition("_")[2][:-_INDEX_DIGITS]
