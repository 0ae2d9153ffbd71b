"""Parses the header of one GGUF file. The file is untrusted: every size and offset is checked."""

import math
import mmap
import struct
from typing import Any, NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValueType

MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_MOST_DIMENSIONS = 4
_DEEPEST_ARRAY = 4
_NUMBERS = {
    GGUFValueType.UINT8: "<B",
    GGUFValueType.INT8: "<b",
    GGUFValueType.UINT16: "<H",
    GGUFValueType.INT16: "<h",
    GGUFValueType.UINT32: "<I",
    GGUFValueType.INT32: "<i",
    GGUFValueType.UINT64: "<Q",
    GGUFValueType.INT64: "<q",
    GGUFValueType.FLOAT32: "<f",
    GGUFValueType.FLOAT64: "<d",
    GGUFValueType.BOOL: "<?",
}


class HeaderError(Exception):
    """Completes the sentence "FILE is ..."."""


class UnknownFormatError(Exception):
    """A sound file may have a weight format that is newer than we are."""


class TensorEntry(NamedTuple):
    name: str
    format: GGMLQuantizationType
    shape: tuple[int, ...]  # row-major, as in NumPy
    offset: int  # from the start of the file
    size: int


def parse_header(data: mmap.mmap) -> tuple[dict[str, Any], list[TensorEntry]]:
    reader = _Reader(data, len(MAGIC))
    version = reader.number("<I")
    if version not in _VERSIONS:
        raise HeaderError(f"of GGUF version {version}, or big-endian, and we read versions 2 and 3")
    tensor_count, key_count = reader.length(), reader.length()
    metadata = {reader.string(): reader.value(reader.number("<I")) for _ in range(key_count)}
    entries = [reader.tensor() for _ in range(tensor_count)]

    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1 or alignment.bit_count() != 1:
        raise HeaderError("corrupt (its alignment is not a power of two)")
    start = -(-reader.position // alignment) * alignment
    end = 0
    for entry in sorted(entries, key=lambda entry: entry.offset):
        if entry.offset < end or entry.offset % alignment:
            raise HeaderError(f"corrupt (tensor {entry.name!r} has a bad offset)")
        end = entry.offset + entry.size
    if entries and start + end > len(data):
        raise HeaderError(f"cut off ({len(data):,} of {start + end:,} bytes)")
    return metadata, [entry._replace(offset=start + entry.offset) for entry in entries]


class _Reader:
    def __init__(self, data: mmap.mmap, position: int) -> None:
        self.data, self.position = data, position

    def take(self, size: int) -> bytes:
        self._expect(size)
        self.position += size
        return self.data[self.position - size : self.position]

    def number(self, code: str) -> Any:
        return struct.unpack(code, self.take(struct.calcsize(code)))[0]

    def length(self) -> int:
        """A count of things that take at least a byte each."""
        count = int.from_bytes(self.take(8), "little")
        self._expect(count)
        return count

    def string(self) -> str:
        return self.strings(1)[0]

    def strings(self, count: int) -> list[str]:
        """A vocabulary has hundreds of thousands of these, so the loop makes no calls of ours."""
        data, position, found = self.data, self.position, []
        unpack = struct.Struct("<Q").unpack_from
        try:
            for _ in range(count):
                start = position + 8
                position = start + unpack(data, position)[0]
                if position > len(data):
                    break
                found.append(data[start:position].decode(errors="replace"))
        except struct.error:
            position = len(data) + 1
        self._expect(position - self.position)
        self.position = position
        return found

    def value(self, kind: GGUFValueType, depth: int = 0) -> Any:
        if kind in _NUMBERS:
            return self.number(_NUMBERS[kind])
        if kind == GGUFValueType.STRING:
            return self.string()
        if kind != GGUFValueType.ARRAY or depth == _DEEPEST_ARRAY:
            raise HeaderError("corrupt (a key in its header has an unknown type)")
        kind, count = self.number("<I"), self.length()
        if kind in _NUMBERS:
            dtype = np.dtype(_NUMBERS[kind])
            return np.frombuffer(self.take(count * dtype.itemsize), dtype).tolist()
        if kind == GGUFValueType.STRING:
            return self.strings(count)
        return [self.value(kind, depth + 1) for _ in range(count)]

    def tensor(self) -> TensorEntry:
        name, dimensions = self.string(), self.number("<I")
        if not 1 <= dimensions <= _MOST_DIMENSIONS:
            raise HeaderError(f"corrupt (tensor {name[:80]!r} has {dimensions} dimensions)")
        shape = tuple(reversed([self.number("<Q") for _ in range(dimensions)]))
        kind, offset = self.number("<I"), self.number("<Q")
        if kind not in GGML_QUANT_SIZES:
            raise UnknownFormatError(f"tensor {name[:80]!r} has the unknown format {kind}")
        block_columns, block_bytes = GGML_QUANT_SIZES[kind]
        if shape[-1] % block_columns:
            raise HeaderError(f"corrupt (the rows of tensor {name[:80]!r} end inside a block)")
        size = math.prod(shape) // block_columns * block_bytes
        return TensorEntry(name, GGMLQuantizationType(kind), shape, offset, size)

    def _expect(self, size: int) -> None:
        if size > len(self.data) - self.position:
            raise HeaderError("cut off or corrupt (its header runs past its end)")
