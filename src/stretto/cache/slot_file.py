"""A saved slot. docs/slots.md describes the format, which every later version must read."""

import base64
import json
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from stretto.cache.lease import Lease
from stretto.cache.pieces import Part, Piece, contents, load
from stretto.cache.pool import Pool, Prefix
from stretto.cache.tree import Held, page_tokens
from stretto.core.batch import PAGE_TOKENS, AdapterUse, Stores, Traits
from stretto.core.checksum import CHECKSUM_BYTES, checksum, checksum_of
from stretto.core.media import Placed, Run, Tile

VERSION = 1
_MAGIC = b"STRSLOT\n"
_RECORD = struct.Struct("<IIQ")  # kind, the position at which it ends, size
_HEADER, _END, _TILE = 0x100, 0x101, 0x102  # the other kinds are `Part`s
_LARGEST_RECORD = 2**30  # of those that are read whole
_CHUNK = 2**22


class SlotFileError(Exception):
    """Completes the sentence "FILE ..."."""


class Header(NamedTuple):
    tokens: list[int]
    marks: list[int]  # where checkpoints belong, should the tokens be computed again
    traits: Traits
    vocabulary: str
    numerics: str  # the pieces serve only a server that has the same
    model: str
    media: Sequence[Any] = ()  # the shape and the runs of each tile, whose values follow

    def encode(self) -> bytes:
        traits = {
            "stretched": self.traits.stretched,
            "adapters": self.traits.adapters,
            "steering": base64.b64encode(self.traits.steering).decode(),
        }
        return json.dumps(self._asdict() | {"traits": traits}).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Header":
        with _as_damage():
            given: dict[str, Any] = json.loads(data)
            own = given["traits"]
            traits = Traits(
                stretched=bool(own["stretched"]),
                adapters=tuple(AdapterUse(int(a), float(s), int(f)) for a, s, f in own["adapters"]),
                steering=base64.b64decode(own["steering"]),
            )
            tokens, marks = ([int(n) for n in given[name]] for name in ("tokens", "marks"))
            vocabulary, numerics, model = (
                str(given[name]) for name in ("vocabulary", "numerics", "model")
            )
            return cls(tokens, marks, traits, vocabulary, numerics, model, list(given["media"]))


def write(
    file: BufferedIOBase,
    header: Header,
    stores: Stores,
    pieces: dict[Piece, Held],
    media: Placed = (),
) -> Iterator[None]:
    """Pauses after each piece. The caller holds the pages; checkpoints may go meanwhile."""

    def record(kind: int, end: int, content: bytes | memoryview = b"") -> None:
        head = _RECORD.pack(kind, end, len(content))
        file.writelines((head, content, checksum(head, content)))

    file.write(_MAGIC + VERSION.to_bytes(4, "little"))
    tiles: dict[Tile, list[Any]] = {}
    for start, run in media:
        tiles.setdefault(run.tile, []).append([start, *map(int, run[1:])])
    listed = [{"shape": tile.values.shape, "runs": runs} for tile, runs in tiles.items()]
    record(_HEADER, 0, header._replace(media=listed).encode())
    for tile in tiles:
        record(_TILE, 0, tile.values.tobytes())
        yield
    for piece, held in pieces.items():
        # The last page may be a longer sequence's. A page can be cut short, but a state cannot.
        end = min(piece.end, len(header.tokens))
        if not held.gone and (end == piece.end or piece.part != Part.CHECKPOINT):
            record(piece.part, end, contents(stores, piece.part, held.number))
            yield
    record(_END, 0)


def is_slot_file(file: BufferedIOBase) -> bool:
    return file.read(len(_MAGIC)) == _MAGIC


def read_header(file: BufferedIOBase) -> Header:
    if not is_slot_file(file):
        raise SlotFileError("is not a slot that Stretto has saved")
    if (version := int.from_bytes(file.read(4), "little")) != VERSION:
        raise SlotFileError(f"is of format {version}, which needs a newer Stretto, or is damaged")
    return Header.decode(_read_record(file, _HEADER))


def read_media(file: BufferedIOBase, header: Header) -> Placed:
    """Must be called right after `read_header`."""
    placed = []
    with _as_damage():
        for listed in header.media:
            data, shape = _read_record(file, _TILE), listed["shape"]
            if len(shape) == 2:
                tile = Tile(np.frombuffer(data, np.float32).reshape(shape))
            else:
                tile = Tile(np.frombuffer(data, np.uint8).reshape(*shape[:3], 3))
            for numbers in listed["runs"]:
                start, length, first, columns, time, advance, both_ways = map(int, numbers)
                run = Run(tile, length, first, columns, time, advance, bool(both_ways))
                placed.append((start, run))
    return tuple(sorted(placed, key=itemgetter(0)))


def _read_record(file: BufferedIOBase, wanted: int) -> bytes:
    with _as_damage():
        kind, _, size = _RECORD.unpack(head := file.read(_RECORD.size))
    if kind != wanted or size > _LARGEST_RECORD:
        raise _damaged()
    if checksum(head, data := file.read(size)) != file.read(CHECKSUM_BYTES):
        raise _damaged()
    return data


def check_pieces(file: BufferedIOBase, header: Header) -> dict[Piece, int]:
    """Reads all that follows the media, and gives the offset of each piece."""
    offsets, pages = dict[Piece, int](), 0
    while True:
        offset = file.tell()
        with _as_damage():
            kind, end, size = _RECORD.unpack(head := file.read(_RECORD.size))
        if checksum_of(_chunks(file, head, size)) != file.read(CHECKSUM_BYTES):
            raise _damaged()
        if kind == _END:
            return offsets
        with _as_damage():
            part = Part(kind)
        page = (end - (part != Part.CHECKPOINT)) // PAGE_TOKENS
        pages += part == Part.PAGE
        covered = min(len(header.tokens), pages * PAGE_TOKENS)  # by the pages so far
        if not 0 < end <= covered or (part == Part.PAGE and end != covered):
            raise _damaged()
        offsets[Piece(part, page, page_tokens(header.tokens, page, end))] = offset


@dataclass
class Saved:
    """A `Source` for the scheduler."""

    file: BufferedIOBase
    offsets: dict[Piece, int]
    stores: Stores

    def beats(self, prefix: Prefix) -> bool:
        return True  # it may have checkpoints that the tree lacks

    def load(self, pool: Pool, lease: Lease) -> Iterator[None]:
        return load(pool, lease, self.stores, self.offsets, self._read)

    def _read(self, piece: Piece, memory: memoryview) -> bool:
        """It checks again, as someone may be copying over the file."""
        self.file.seek(self.offsets[piece])
        head = self.file.read(_RECORD.size)
        self.file.readinto(memory)
        return checksum(head, memory) == self.file.read(CHECKSUM_BYTES)


def _chunks(file: BufferedIOBase, head: bytes, size: int) -> Iterator[bytes]:
    yield head
    while chunk := file.read(min(size, _CHUNK)):
        size -= len(chunk)
        yield chunk


def _damaged() -> SlotFileError:
    return SlotFileError("is damaged or cut off")


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except (struct.error, ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise _damaged() from None
