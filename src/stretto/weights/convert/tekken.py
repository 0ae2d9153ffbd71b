"""Mistral's tekken.json, as GGUF metadata."""

import base64
from pathlib import Path
from typing import Annotated

from gguf import GGUFWriter, TokenType
from pydantic import Field

from stretto.core.fields import Fields
from stretto.weights.convert.config import Count, UnsupportedError
from stretto.weights.convert.text_files import JsonFile
from stretto.weights.tokenizer.pretokenizers import PRE_TOKENIZERS
from stretto.weights.tokenizer.vocabulary import Kind, spelled_in_bytes

_ROLES = {"<unk>": "unknown", "<s>": "bos", "</s>": "eos", "<pad>": "padding"}


class _Config(Fields):
    pattern: str
    default_vocab_size: Count
    default_num_special_tokens: Annotated[int, Field(ge=0, lt=2**20)]


class _Token(Fields):
    token_bytes: str


class _Special(Fields):
    rank: int
    token_str: str


class _Tekken(JsonFile):
    config: _Config
    vocab: list[_Token]  # by rank; a model may use only the first
    special_tokens: list[_Special]


def write_tekken(path: Path, size: int, writer: GGUFWriter) -> None:
    """The control tokens come first, and the others follow them."""
    tekken = _Tekken.read(path)
    config, named = tekken.config, {each.rank: each.token_str for each in tekken.special_tokens}
    if [config.pattern] != [cut.pattern for cut in PRE_TOKENIZERS["tekken"].cuts]:
        raise UnsupportedError(f"the pre-tokenizer {config.pattern!r:.200}")
    controls = [
        named.get(token, f"<SPECIAL_{token}>") for token in range(config.default_num_special_tokens)
    ]
    texts = [
        spelled_in_bytes(base64.b64decode(token.token_bytes))
        for token in tekken.vocab[: config.default_vocab_size - len(controls)]
    ]
    if len(controls) + len(texts) != size:
        raise UnsupportedError(f"{len(controls) + len(texts)} tokens in {path.name} for {size}")
    writer.add_tokenizer_model(Kind.BYTE_BPE.value)
    writer.add_tokenizer_pre("tekken")
    writer.add_token_list(controls + texts)
    writer.add_token_types([TokenType.CONTROL] * len(controls) + [TokenType.NORMAL] * len(texts))
    writer.add_token_merges(_merges(texts))
    for token, text in enumerate(controls):
        if text in _ROLES:
            writer.add_uint32(f"tokenizer.ggml.{_ROLES[text]}_token_id", token)


def _merges(texts: list[str]) -> list[str]:
    """tiktoken lists none: any two tokens that make a third merge, in the order of the third."""
    known = set(texts)
    return [
        f"{text[:cut]} {text[cut:]}"
        for text in texts
        for cut in range(1, len(text))
        if text[:cut] in known and text[cut:] in known
    ]
