"""Reads a corpus: text, JSON with texts or messages, or token ids as ik_llama.cpp takes them."""

import json
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stretto.core.errors import StrettoError, first_line
from stretto.core.text import file_text, well_formed
from stretto.draft.lookup.text import BREAK
from stretto.weights.tokenizer import Tokenizer

_TEXT_KEYS = ("messages", "content", "text")


def read_corpus(path: Path, tokenizer: Tokenizer) -> "array[int]":
    """Its tokens, with a BREAK before and after each document."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise StrettoError(f"cannot read the corpus {path}: {error.strerror}") from None
    tokens = array("i", [BREAK])
    try:
        for document in _documents(data, path.suffix.lower(), tokenizer):
            if document:
                tokens += document + array("i", [BREAK])
    except (ValueError, RecursionError) as error:
        raise StrettoError(f"cannot use the corpus {path}: {first_line(error)}") from None
    if len(tokens) == 1:
        raise StrettoError(f"the corpus {path} holds no text")
    return tokens


def _documents(data: bytes, suffix: str, tokenizer: Tokenizer) -> Iterator["array[int]"]:
    # Four bytes of text are a far larger number than any id.
    if len(data) % 4 == 0 and (np.frombuffer(data, np.uint32) < len(tokenizer)).all():
        yield array("i", data)
        return
    if (content := file_text(data)) is None:
        raise ValueError("it is neither Unicode text nor 32-bit ids of this model's tokens")
    texts = [content]
    if suffix in (".json", ".jsonl"):
        values = texts if suffix == ".json" else filter(str.strip, content.split("\n"))
        try:
            texts = list(_texts([json.loads(value) for value in values]))
        except ValueError as error:
            raise ValueError(f"it is not valid JSON ({error})") from None
    for text in texts:
        yield array("i", tokenizer.encode(well_formed(text)))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts([value.get(key) for key in _TEXT_KEYS])
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
