"""The disk tier's files. Each holds a piece, and is named after all the tokens leading to it."""

import fcntl
import hashlib
import os
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from stretto.cache.pieces import Part
from stretto.cache.tree import Tokens, page_tokens
from stretto.core.batch import PAGE_TOKENS
from stretto.core.checksum import CHECKSUM_BYTES, checksum

TOKEN_BYTES = 8
_BLOCK = 4096  # that a file system allocates at a time
_ROW_BYTES = 1280  # about what the index needs for a piece


def packed(tokens: Tokens) -> bytes:
    """No token, nor an image's key, begins with the byte 255."""
    return struct.pack(f">{len(tokens)}q", *tokens)


def unpacked(data: bytes) -> Tokens:
    return struct.unpack(f">{len(data) // TOKEN_BYTES}q", data)


def key_of(parent: bytes, part: Part, tokens: Tokens) -> bytes:
    """`parent` is the key of the page before, or the root of a scope."""
    return hashlib.blake2b(parent + bytes([part]) + packed(tokens), digest_size=16).digest()


def parents_of(root: bytes, tokens: Sequence[int], end: int) -> list[bytes]:
    """The root, and the key of each whole page among the first `end` tokens."""
    keys = [root]
    for page in range(end // PAGE_TOKENS):
        keys.append(key_of(keys[-1], Part.PAGE, page_tokens(tokens, page, end)))
    return keys


def room_for(content_bytes: int) -> int:
    return -(-(CHECKSUM_BYTES + content_bytes) // _BLOCK) * _BLOCK + _ROW_BYTES


class Files:
    """A file is a checksum of its key and content, and then the content."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, key: bytes, memory: memoryview) -> bool:
        """Fills the memory. False if the file is missing or damaged."""
        with suppress(OSError), self._path(key).open("rb") as file:
            stated, filled = file.read(CHECKSUM_BYTES), file.readinto(memory)
            return filled == len(memory) and stated == checksum(key, memory)
        return False

    def write(self, key: bytes, content: memoryview, is_valid: Callable[[], bool]) -> bool:
        """False if the content did not stay valid. Another process may be writing the same."""
        path = self._path(key)
        path.parent.mkdir(0o700, exist_ok=True)
        unfinished = path.with_suffix(".part")
        with os.fdopen(os.open(unfinished, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            opened = os.fstat(file.fileno())
            if not (unfinished.exists() and os.path.samestat(unfinished.stat(), opened)):
                return path.exists()  # the other has finished while this one waited
            file.truncate()
            file.writelines((checksum(key, content), content))
            file.flush()
            if not is_valid():
                return False
            unfinished.replace(path)
        return True

    def remove(self, key: bytes) -> None:
        for path in self._path(key), self._path(key).with_suffix(".part"):
            path.unlink(missing_ok=True)

    def _path(self, key: bytes) -> Path:
        return self._folder / key[:1].hex() / key[1:].hex()
