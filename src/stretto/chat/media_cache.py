"""Media that have been decoded. A conversation brings the same ones with every turn."""

import threading
from collections import OrderedDict
from typing import NamedTuple

from stretto.chat.attachments import Outcome, Prepared
from stretto.core.media import Run, pixel_bytes

_MOST_BYTES = 512 * 2**20
_ENTRY_BYTES = 1024


class Key(NamedTuple):
    tenant: str
    kind: str
    digest: bytes


class MediaCache:
    """When it is full, those that were used longest ago go."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Key, Outcome] = OrderedDict()
        self._size, self._lock = 0, threading.Lock()

    def get(self, key: Key) -> Outcome | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: Key, outcome: Outcome) -> None:
        with self._lock:
            if key not in self._entries and (size := _size(outcome)) <= _MOST_BYTES:
                self._entries[key] = outcome
                self._size += size
            while self._size > _MOST_BYTES:
                self._size -= _size(self._entries.popitem(last=False)[1])


def _size(outcome: Outcome) -> int:
    pieces = outcome.medium if isinstance(outcome, Prepared) else ()
    return _ENTRY_BYTES + pixel_bytes(run for run in pieces if isinstance(run, Run))
