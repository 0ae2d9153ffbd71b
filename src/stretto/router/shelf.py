"""Where a model's stored responses wait while it has no process.

It is a file without a name, which the router holds open and lends to each process of that model.
So it ends with the router, and only this release ever reads it.
"""

import logging
import os
import pickle
import tempfile
import weakref
from contextlib import suppress
from typing import Any, BinaryIO

from stretto.api.responses.store import Key, ResponseStore

log = logging.getLogger(__name__)


class Shelf:
    """The router's side. The file has the keys first, so that it need not read the rest."""

    def __init__(self) -> None:
        with tempfile.TemporaryFile() as file:
            self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)
        self.keys: set[Key] = set()

    def review(self) -> None:
        """Once a process has ended."""
        with _rewound(self.descriptor) as file:
            self.keys = _next_in(file, set())


def take(descriptor: int, store: ResponseStore) -> None:
    with _rewound(descriptor) as file:
        _next_in(file, set())
        store.restore(_next_in(file, {}))


def clear(descriptor: int) -> None:
    """Or a crash would bring back what has been deleted since."""
    os.ftruncate(descriptor, 0)


def put(descriptor: int, store: ResponseStore) -> None:
    entries = store.entries()
    try:
        with _rewound(descriptor) as file:
            pickle.dump(set(entries), file)
            pickle.dump(entries, file)
    except OSError as error:
        log.warning("its stored responses are lost, as TMPDIR cannot take them: %s", error)
        clear(descriptor)


def _rewound(descriptor: int) -> BinaryIO:
    os.lseek(descriptor, 0, os.SEEK_SET)
    return open(descriptor, "r+b", closefd=False)


def _next_in(file: BinaryIO, otherwise: Any) -> Any:
    with suppress(EOFError, pickle.UnpicklingError):  # it is empty, or its writer was killed
        return pickle.load(file)
    return otherwise
