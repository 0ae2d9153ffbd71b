"""A GGUF's tokens, checked: their texts, types, names and bytes."""

import math
import re
from enum import StrEnum
from itertools import compress

from gguf import Keys, TokenType

from stretto.core.errors import ModelError
from stretto.weights.model_file import ModelFile

SPACE_MARK = "\u2581"  # how every kind but byte-level BPE spells a space
BYTE_TOKEN = re.compile("<0x[0-9A-Fa-f]{2}>")
CONTROL_TYPES = frozenset({TokenType.CONTROL, TokenType.UNKNOWN})

_LONGEST_TOKEN = 4096
_NO_TOKEN = (-1, 2**32 - 1)


class Kind(StrEnum):
    """The values of `tokenizer.ggml.model`."""

    BYTE_BPE = "gpt2"
    SENTENCEPIECE = "llama"
    GEMMA4 = "gemma4"
    UNIGRAM = "t5"
    WORDPIECE = "bert"


# What llama.cpp assumes where a file does not say. The misspelling is GGUF's.
_USUAL_TOKENS = {
    Kind.SENTENCEPIECE: {"unknown": 0, "bos": 1, "eos": 2},
    Kind.UNIGRAM: {"eos": 1, "unknown": 2},
    Kind.WORDPIECE: {"unknown": 100, "bos": 101, "seperator": 102},
}


def _byte_alphabet() -> dict[str, bytes]:
    """Byte-level BPE spells a printable byte as itself, and the others from U+0100 on."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in printable]
    moved = {chr(0x100 + index): bytes([byte]) for index, byte in enumerate(others)}
    return {chr(byte): bytes([byte]) for byte in printable} | moved


_BYTES = _byte_alphabet()
_LETTERS = {byte[0]: letter for letter, byte in _BYTES.items()}


def spelled_in_bytes(data: bytes) -> str:
    """As byte-level BPE spells a token."""
    return data.decode("latin-1").translate(_LETTERS)


class Vocabulary:
    def __init__(self, file: ModelFile) -> None:
        self.file, self.kind = file, _kind(file)
        self.texts = file.get_list(Keys.Tokenizer.LIST, str)
        self.types = file.get_list(Keys.Tokenizer.TOKEN_TYPE, int, [1] * len(self.texts))
        if not self.texts or len(self.types) != len(self.texts):
            raise file.corrupt("its tokens and their types differ in number")
        if unknown := set(self.types) - {0, *TokenType}:
            raise file.corrupt(f"a token has the unknown type {min(unknown)}")
        self.longest = max(map(len, self.texts))
        if not 0 < self.longest <= _LONGEST_TOKEN:
            raise file.corrupt(f"its longest token has {self.longest} characters")
        for text in self.of_type(TokenType.BYTE):
            if not BYTE_TOKEN.fullmatch(text):
                raise file.corrupt(f"the byte token {text[:20]!r} names no byte")
        self.ids = dict(zip(self.texts, range(len(self.texts)), strict=True))

    def of_type(self, *types: int) -> dict[str, int]:
        chosen = compress(range(len(self.texts)), map(set(types).__contains__, self.types))
        return {self.texts[token]: token for token in chosen if self.texts[token]}

    def named(self, name: str) -> int | None:
        """The token that has a role, such as "eos"."""
        key = f"tokenizer.ggml.{name}_token_id"
        token = self.file.get(key, int, -1)
        if token in _NO_TOKEN:
            usual = _USUAL_TOKENS.get(self.kind, {}).get(name)
            return usual if usual is not None and usual < len(self.texts) else None
        if not 0 <= token < len(self.texts):
            raise self.file.corrupt(f"{key} is {token}, and it has {len(self.texts)} tokens")
        return token

    def scores(self, algorithm: str) -> list[float]:
        scores = self.file.get_list(Keys.Tokenizer.SCORES, float, [])
        if len(scores) != len(self.texts) or not all(map(math.isfinite, scores)):
            raise self.file.corrupt(f"its {algorithm} vocabulary lacks a score for some tokens")
        return scores

    def piece(self, token: int) -> bytes:
        text, type_ = self.texts[token], self.types[token]
        if type_ == TokenType.BYTE:
            return bytes.fromhex(text[3:5])
        if type_ in CONTROL_TYPES or type_ == TokenType.USER_DEFINED:
            return text.encode()
        if type_ != TokenType.NORMAL:
            return b""
        if self.kind == Kind.BYTE_BPE:
            return b"".join([_BYTES.get(letter) or letter.encode() for letter in text])
        return text.replace(SPACE_MARK, " ").encode()


def _kind(file: ModelFile) -> Kind:
    name = file.get(Keys.Tokenizer.MODEL, str)
    try:
        return Kind(name)
    except ValueError:
        raise ModelError(
            f"{file.path} has a tokenizer of the kind {name[:80]!r}, which is not supported; "
            "use a model with BPE, SentencePiece, Unigram or WordPiece"
        ) from None
