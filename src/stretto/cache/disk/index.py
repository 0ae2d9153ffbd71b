"""The disk tier's index, an SQLite database that several processes may share.

It is only a guide: each file proves by its own checksum that it is the one sought. A row is
there before its file and outlasts it, so a crash leaves no file that is not accounted for.
"""

import os
import shutil
import sqlite3
import struct
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from stretto.cache.disk.files import TOKEN_BYTES, Files, key_of, packed, unpacked
from stretto.cache.pieces import Part, Piece
from stretto.cache.tree import Tokens, common_length
from stretto.core.errors import first_line

FOLDER = "prompts-v1"  # a new format gets a new folder
_LOCK_SECONDS = 5
# Errors that are no sign of a damaged index
_TRANSIENT = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}
_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS pieces (
    key BLOB PRIMARY KEY, parent BLOB, part INTEGER, tokens BLOB, length INTEGER, size INTEGER,
    used INTEGER, ready INTEGER, model TEXT, text TEXT);
CREATE INDEX IF NOT EXISTS by_place ON pieces (parent, part, tokens);
CREATE INDEX IF NOT EXISTS by_use ON pieces (used);
CREATE TABLE IF NOT EXISTS total AS SELECT 0 AS size;
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON pieces
    BEGIN UPDATE total SET size = size + new.size; END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON pieces
    BEGIN UPDATE total SET size = size - old.size; END;
PRAGMA user_version = 1;
COMMIT;
"""
_AT_PLACE = "FROM pieces WHERE parent = ? AND part = ? AND ready"


class DiskError(Exception):
    """The tier cannot be used just now."""


class Entry(NamedTuple):
    key: bytes
    parent: bytes
    piece: Piece
    used: int  # nanoseconds since the epoch, less one for each token: a tail goes before its head


class Prompt(NamedTuple):
    model: str
    tokens: int
    used: int
    ending: str


class Index:
    """All its queries must be made inside `reading` or `writing`."""

    def __init__(self, cache_folder: Path) -> None:
        self.folder = cache_folder / FOLDER
        self.files, self._path = Files(self.folder), self.folder / "index.sqlite"
        self._connection: sqlite3.Connection | None = None
        self._inode, self._lock = 0, threading.Lock()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Raises DiskError. If the index turns out to be damaged, the tier starts afresh."""
        with self._lock:
            try:
                self._connect()
                yield
            except (OSError, sqlite3.Error, struct.error, TypeError, ValueError) as error:
                self._disconnect()
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if not isinstance(error, OSError) and code not in _TRANSIENT:
                    with suppress(OSError):
                        remove_folder(self.folder)
                raise DiskError(getattr(error, "strerror", None) or first_line(error)) from None

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One transaction."""
        with self.reading():
            assert self._connection
            with self._connection:
                self._query("BEGIN IMMEDIATE")
                yield

    def scrub(self) -> None:
        """Empties the log, which still has the text of rows that were removed."""
        with self.reading():
            self._query("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    @property
    def size(self) -> int:
        return max(int(self._query("SELECT max(size) FROM total")[0][0]), 0)

    def has(self, key: bytes) -> bool:
        return bool(self._query("SELECT 1 FROM pieces WHERE key = ? AND ready", key))

    def nearest(self, parent: bytes, part: Part, tokens: Tokens) -> tuple[Tokens, int]:
        """Like `Node.nearest_child`."""
        place = parent, part, packed(tokens)
        query = f"SELECT tokens {_AT_PLACE} AND tokens"
        rows = self._query(f"{query} >= ? ORDER BY tokens LIMIT 1", *place)
        rows += self._query(f"{query} < ? ORDER BY tokens DESC LIMIT 1", *place)
        found = ((own, common_length(own, tokens)) for own in (unpacked(row[0]) for row in rows))
        return max(found, key=lambda each: each[1], default=((), 0))

    def successors(self, parent: bytes, part: Part, tokens: Tokens) -> list[bytes]:
        """Longer pieces that begin alike, even unready: `finish` removes files, then commits."""
        query = "SELECT key FROM pieces WHERE parent = ? AND part = ? AND tokens > ? AND tokens < ?"
        own = packed(tokens)
        return [row[0] for row in self._query(query, parent, part, own, own + b"\xff")]

    def along(self, parent: bytes, part: Part, tokens: Tokens) -> list[Tokens]:
        """The pieces whose tokens these begin with, the longest first."""
        whole = packed(tokens)
        prefixes = [whole[:end] for end in range(0, len(whole) + 1, TOKEN_BYTES)]
        marks = ", ".join("?" * len(prefixes))
        query = f"SELECT tokens {_AT_PLACE} AND tokens IN ({marks}) ORDER BY tokens DESC"
        return [unpacked(row[0]) for row in self._query(query, parent, part, *prefixes)]

    def touch(self, entry: Entry) -> bool:
        """Marks the piece as used, or a longer one that begins alike. False if there is none."""
        key, parent, (part, _, tokens), used = entry
        if not self.has(key):
            longer, length = self.nearest(parent, part, tokens)
            if part == Part.CHECKPOINT or length < len(tokens):
                return False
            key = key_of(parent, part, longer)
        self._query("UPDATE pieces SET used = max(used, ?) WHERE key = ?", used, key)
        return True

    def reserve(self, entry: Entry, size: int, budget: int, model: str, text: str) -> bool:
        """Adds a row, if pieces that were used earlier can make room for its file."""
        key, parent, piece, used = entry
        if size > budget or not self.shrink(budget - size, used):
            return False
        model = model.encode(errors="replace").decode()  # a file's name need not be UTF-8
        row = key, parent, piece.part, packed(piece.tokens), piece.end, size, used, model, text
        self._query("INSERT OR IGNORE INTO pieces VALUES (?, ?, ?, ?, ?, ?, ?, 0, ?, ?)", *row)
        return True

    def finish(self, entry: Entry) -> None:
        """Marks a row as ready once its file is whole, and removes what the piece supersedes."""
        key, parent, (part, _, tokens), _ = entry
        self._query("UPDATE pieces SET ready = 1 WHERE key = ?", key)
        if not self.has(key):  # another process has evicted it meanwhile
            self.files.remove(key)
        elif part != Part.CHECKPOINT:
            self.remove(key_of(parent, part, t) for t in self.along(parent, part, tokens[:-1]))

    def shrink(self, size: int, used_before: int) -> bool:
        while self.size > size:
            oldest = self._query("SELECT key, used FROM pieces ORDER BY used LIMIT 1")
            if not oldest:
                self._query("UPDATE total SET size = 0")
            elif oldest[0][1] >= used_before:
                return False
            else:
                self.remove(oldest[0][:1])
        return True

    def remove(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            self.files.remove(key)
            self._query("DELETE FROM pieces WHERE key = ?", key)

    def keys_after(self, parent: bytes, part: Part) -> list[bytes]:
        return [row[0] for row in self._query(f"SELECT key {_AT_PLACE}", parent, part)]

    def prompts(self) -> list[Prompt]:
        """One for each page that no other follows; the latest first."""
        rows = self._query(
            "SELECT own.model, own.length, own.used, coalesce(before.text, '') || own.text "
            "FROM pieces own LEFT JOIN pieces before ON before.key = own.parent "
            "WHERE own.part = 0 AND own.ready AND NOT EXISTS "
            "(SELECT 1 FROM pieces WHERE parent = own.key AND part = 0) ORDER BY own.used DESC"
        )
        return [Prompt(*row) for row in rows]

    def _query(self, query: str, *arguments: object) -> list[Any]:
        assert self._connection
        return self._connection.execute(query, arguments).fetchall()

    def _connect(self) -> None:
        """Again, if the folder has been cleared."""
        with suppress(FileNotFoundError):
            if self._connection and self._path.stat().st_ino == self._inode:
                return
        self._disconnect()
        for folder in self.folder.parent, self.folder:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        # Never through a descriptor of our own if it exists: closing that would drop our locks.
        with suppress(FileExistsError):
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        self._inode = self._path.stat().st_ino
        self._connection = sqlite3.connect(
            self._path, _LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._query("PRAGMA synchronous = OFF")  # what a power cut damages is only a miss
        self._query("PRAGMA secure_delete = ON")
        self._query("PRAGMA journal_size_limit = 65536")
        self._query("PRAGMA wal_autocheckpoint = 64")
        if not self._query("PRAGMA user_version")[0][0]:
            strays = [path for path in self.folder.iterdir() if path.is_dir()]
            self._query("PRAGMA journal_mode = WAL")
            self._connection.executescript(_SCHEMA)
            for stray in strays:  # of an index that was lost
                shutil.rmtree(stray, ignore_errors=True)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def remove_folder(folder: Path) -> None:
    """Renames it first, so that it goes at once for every process that uses it."""
    with suppress(FileNotFoundError):
        folder.rename(folder.with_name(f"{folder.name}.{uuid.uuid4().hex}.old"))
    for old in folder.parent.glob(f"{folder.name}.*.old"):
        shutil.rmtree(old, ignore_errors=True)
