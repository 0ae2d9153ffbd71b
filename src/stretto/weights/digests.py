"""Digests of model files. Reading one takes seconds, so they are remembered."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from stretto.core.checksum import CHECKSUM_BYTES, checksum, checksum_of

_CHUNK = 2**20


class Stamp(NamedTuple):
    """Changes whenever a file's content may have."""

    path: Path
    size: int
    modified: int
    changed: int  # which, unlike the other time, a copy cannot preserve
    inode: int

    @classmethod
    def of(cls, path: Path, descriptor: int) -> "Stamp":
        stat = os.fstat(descriptor)
        return cls(path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)


def remembered_digest(stamp: Stamp, folder: Path | None) -> bytes | None:
    with suppress(OSError):
        note = _note_path(stamp, folder).read_bytes() if folder else b""
        if note == _note(stamp, digest := note[:CHECKSUM_BYTES]):
            return digest
    return None


def file_digest(stamp: Stamp, folder: Path | None) -> bytes:
    """If the file is no longer the one that was opened, this is the digest of no file at all."""
    if digest := remembered_digest(stamp, folder):
        return digest
    with suppress(OSError), stamp.path.open("rb", buffering=0) as file:
        digest = checksum_of(iter(partial(file.read, _CHUNK), b""))
        if Stamp.of(stamp.path, file.fileno()) == stamp:
            if folder:
                _remember(_note_path(stamp, folder), _note(stamp, digest))
            return digest
    return os.urandom(CHECKSUM_BYTES)


def _remember(path: Path, note: bytes) -> None:
    with suppress(OSError):
        for folder in path.parent.parent, path.parent:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        path.write_bytes(note)


def _note(stamp: Stamp, digest: bytes) -> bytes:
    return digest + checksum(digest, repr(stamp[1:]).encode())


def _note_path(stamp: Stamp, folder: Path) -> Path:
    return folder / "digests" / checksum(os.fsencode(stamp.path)).hex()
