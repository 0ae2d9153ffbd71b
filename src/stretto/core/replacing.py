"""Replaces a file whole or not at all."""

import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter
from pathlib import Path

_PREFIX = ".stretto-draft-"


@contextmanager
def replacing(path: Path) -> Iterator[BufferedWriter]:
    """A private file that takes the path's place once it is on the disk."""
    for abandoned in path.parent.glob(f"{_PREFIX}*"):  # its lock has ended with its process
        with suppress(OSError), abandoned.open("rb") as old:
            fcntl.flock(old, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if old.read(1):  # or its process may be about to lock it
                abandoned.unlink()
    unfinished = path.with_name(f"{_PREFIX}{uuid.uuid4().hex}")
    try:
        descriptor = os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file
            file.flush()
            os.fsync(file.fileno())
            unfinished.replace(path)
    finally:
        with suppress(OSError):
            unfinished.unlink()
