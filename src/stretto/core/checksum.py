"""The checksum of files that we write. It finds damage at the speed of memory; it is no seal."""

from collections.abc import Iterable

import xxhash

CHECKSUM_BYTES = 16


def checksum(*parts: bytes | memoryview) -> bytes:
    return checksum_of(parts)


def checksum_of(parts: Iterable[bytes | memoryview]) -> bytes:
    hashed = xxhash.xxh3_128()
    for part in parts:
        hashed.update(part)
    return hashed.digest()
