"""Text to tokens and back, from a GGUF's vocabulary alone."""

import re
from collections.abc import Iterable

import tokenizers
from gguf import TokenType

from stretto.core.errors import ModelError, first_line
from stretto.weights.model_file import ModelFile
from stretto.weights.pretokenizers import PRE_TOKENIZERS, PreTokenizer

# Many files mark only one of the tokens with which their model ends a turn.
_END_OF_TURN = {
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|end|>",
    "<|endoftext|>",
    "<end_of_turn>",
    "<end_of_utterance>",
}
_CONTROL = (TokenType.CONTROL, TokenType.UNKNOWN)


def _byte_alphabet() -> dict[str, bytes]:
    """Byte-level BPE spells a printable byte as itself, and the others from U+0100 on."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in printable]
    moved = {chr(0x100 + index): bytes([byte]) for index, byte in enumerate(others)}
    return {chr(byte): bytes([byte]) for byte in printable} | moved


_BYTES = _byte_alphabet()


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of the texts, as a group, so that `split` keeps it."""
    options = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(f"({options or '(?!)'})")


class Tokenizer:
    def __init__(self, file: ModelFile) -> None:
        rule = _pre_tokenizer(file)
        self._texts = file.get_list("tokenizer.ggml.tokens", str)
        self._types = file.get_list("tokenizer.ggml.token_type", int, [1] * len(self))
        if not self._texts or len(self._types) != len(self):
            raise file.corrupt("its tokens and their types differ in number")

        self.bos, self.eos, eot, eom = (
            self._named_token(file, name) for name in ("bos", "eos", "eot", "eom")
        )
        self.adds_bos = file.get("tokenizer.ggml.add_bos_token", bool, rule.adds_bos)
        named = {token for token in (self.eos, eot, eom) if token is not None}
        added = {
            text: token
            for token, (text, kind) in enumerate(zip(self._texts, self._types, strict=True))
            if text and (kind in _CONTROL or kind == TokenType.USER_DEFINED)
        }
        self.end_tokens = frozenset(named | {added[text] for text in _END_OF_TURN & added.keys()})
        self.control_tokens = {text: id_ for text, id_ in added.items() if self.is_control(id_)}
        self.control_pattern = any_of(self.control_tokens)
        self._literals = {text: id_ for text, id_ in added.items() if not self.is_control(id_)}
        self._literal_pattern = any_of(self._literals)
        self.longest_token = max(map(len, self._texts))
        self._bpe = self._build_bpe(file, rule)

    def __len__(self) -> int:
        return len(self._texts)

    def encode(self, text: str, *, parse_control: bool = True) -> list[int]:
        """Without `parse_control`, the text of a control token is only text. No BOS is added."""
        parts = self.control_pattern.split(text) if parse_control else [text]
        tokens = self._encode_plain(parts[0])
        for control, plain in zip(parts[1::2], parts[2::2], strict=True):
            tokens += self.control_tokens[control], *self._encode_plain(plain)
        return tokens

    def with_bos(self, tokens: list[int]) -> list[int]:
        """The tokens behind one BOS, if the model wants it."""
        if self.adds_bos and self.bos is not None and tokens[:1] != [self.bos]:
            return [self.bos, *tokens]
        return tokens

    def piece(self, token: int) -> bytes:
        """A token's bytes, which may end inside a character."""
        text, kind = self._texts[token], self._types[token]
        if kind == TokenType.UNUSED:
            return b""
        if kind != TokenType.NORMAL:
            return text.encode()
        return b"".join([_BYTES.get(letter) or letter.encode() for letter in text])

    def decode(self, tokens: Iterable[int]) -> str:
        return b"".join(map(self.piece, tokens)).decode(errors="replace")

    def is_control(self, token: int) -> bool:
        return self._types[token] in _CONTROL or token in self.end_tokens

    def _encode_plain(self, text: str) -> list[int]:
        tokens: list[int] = []
        for index, part in enumerate(self._literal_pattern.split(text)):
            if part:
                tokens += [self._literals[part]] if index % 2 else self._bpe.encode(part).ids
        return tokens

    def _named_token(self, file: ModelFile, name: str) -> int | None:
        token = file.get(f"tokenizer.ggml.{name}_token_id", int, -1)
        return token if 0 <= token < len(self) else None

    def _build_bpe(self, file: ModelFile, rule: PreTokenizer) -> tokenizers.CompiledTokenizer:
        vocabulary = {text: token for token, text in enumerate(self._texts)}
        merges = [text.partition(" ")[::2] for text in file.get_list("tokenizer.ggml.merges", str)]
        splits = [tokenizers.pre_tokenizers.Split(tokenizers.Regex(p)) for p in rule.patterns]
        try:
            bpe = tokenizers.Tokenizer(
                tokenizers.models.BPE(
                    vocabulary, merges, ignore_merges=rule.whole_words, byte_level=True
                )
            )
            bpe.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(splits)
            return bpe.compile()
        except Exception as error:  # the library raises nothing more specific
            raise file.corrupt(f"its vocabulary is broken: {first_line(error)}") from None


def _pre_tokenizer(file: ModelFile) -> PreTokenizer:
    kind = file.get("tokenizer.ggml.model", str)
    if kind != "gpt2":
        name = "SentencePiece" if kind == "llama" else repr(kind)
        raise ModelError(
            f"{file.path} has a {name} tokenizer, which is not supported; "
            "use a model with byte-level BPE, such as Llama 3 or SmolLM2"
        )
    name = file.get("tokenizer.ggml.pre", str, "default")
    if name not in PRE_TOKENIZERS:
        raise ModelError(
            f"{file.path} needs the pre-tokenizer {name!r}, which is not supported; "
            f"use a model with one of: {', '.join(PRE_TOKENIZERS)}"
        )
    return PRE_TOKENIZERS[name]
