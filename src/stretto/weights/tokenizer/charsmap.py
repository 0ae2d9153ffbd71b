"""Checks SentencePiece's compiled normalization rules, which the library follows unchecked."""

import numpy as np

_BLOCK = 256  # units; the children of a node are in one block
_LONGEST_REPLACEMENT = 256


def is_sound(charsmap: bytes) -> bool:
    """The format: a byte count, a double-array trie of that size, then texts that end in NUL."""
    size = int.from_bytes(charsmap[:4], "little")
    texts = charsmap[4 + size :]
    if not size or size % (4 * _BLOCK) or not texts.endswith(b"\0"):
        return False
    if max(map(len, texts.split(b"\0"))) > _LONGEST_REPLACEMENT:
        return False

    units = np.frombuffer(charsmap, "<u4", size // 4, offset=4).astype(np.int64)
    is_node = units < 2**31  # the others hold the position of a text
    offsets = (units >> 10) << ((units & 0x200) >> 6)
    children = (np.arange(len(units)) ^ offsets)[is_node]
    if not is_node[0] or children.max() >= len(units):
        return False
    starts = units[children[units[is_node] & 0x100 != 0]] % 2**31
    if (starts >= len(texts)).any():
        return False
    inside_character = np.frombuffer(texts, np.uint8)[starts] >> 6 == 0b10
    return not inside_character.any()
