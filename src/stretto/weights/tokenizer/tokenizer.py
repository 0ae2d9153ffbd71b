"""The tokenizer: it finds added tokens itself, and leaves the text between them to an encoder."""

import functools
from collections.abc import Callable, Iterable

from gguf import Keys, TokenType

from stretto.weights.model_file import ModelFile
from stretto.weights.tokenizer import keys, special
from stretto.weights.tokenizer.encoders import build_encoder
from stretto.weights.tokenizer.matching import any_of
from stretto.weights.tokenizer.vocabulary import CONTROL_TYPES, SPACE_MARK, Kind, Vocabulary

_LLAMA_CPP_TYPES = {
    Kind.SENTENCEPIECE: 1,
    Kind.BYTE_BPE: 2,
    Kind.GEMMA4: 2,
    Kind.WORDPIECE: 3,
    Kind.UNIGRAM: 4,
}
_ALWAYS_FITS = 100_000
# Unicode's white space. Python's has four control characters more.
_WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


class Tokenizer:
    def __init__(self, file: ModelFile) -> None:
        vocabulary = Vocabulary(file)
        self._encoder = build_encoder(vocabulary)
        self._size, self.longest_token = len(vocabulary.texts), vocabulary.longest
        self.vocab_type = _LLAMA_CPP_TYPES[vocabulary.kind]
        self._piece = functools.cache(vocabulary.piece)

        self._frame = special.frame(vocabulary)
        self.bos, self.eos = vocabulary.named("bos"), vocabulary.named("eos")
        self.adds_bos = bool(self._frame.opening)
        self.end_tokens = special.end_tokens(vocabulary)
        self._control = self.end_tokens.union(vocabulary.of_type(*CONTROL_TYPES).values())
        self._silent = self._control - special.message_marks(vocabulary)
        self._strips_left, self._strips_right = special.space_eaters(vocabulary)

        texts = vocabulary.texts
        self.control_tokens = {texts[id_]: id_ for id_ in sorted(self._control) if texts[id_]}
        self.control_pattern = any_of(self.control_tokens)
        self._literals = _literals(vocabulary, self._control)
        self._literal_pattern = any_of(self._literals)

        is_sentencepiece = vocabulary.kind == Kind.SENTENCEPIECE
        self._has_prefix = file.get(Keys.Tokenizer.ADD_PREFIX, bool, is_sentencepiece)
        prefixes = is_sentencepiece and self._has_prefix
        self._prefix = file.get(keys.SPACE_PREFIX, str, "always") if prefixes else "never"
        if self._prefix not in ("always", "missing", "first", "never"):
            raise file.corrupt(f"{keys.SPACE_PREFIX} is {self._prefix[:20]!r}")

    def __len__(self) -> int:
        return self._size

    def encode(
        self, text: str, *, parse_control: bool = True, reveal: Callable[[str], str] = str
    ) -> list[int]:
        """Without `parse_control`, the text of a control token is only text. No BOS is added.

        `reveal` rewrites each stretch between control tokens, and what it returns stays text.
        """
        parts = self.control_pattern.split(text) if parse_control else [text]
        stretches: list[str] = []
        added: list[int | None] = []  # the token after each stretch
        for part, control in zip(parts[::2], [*parts[1::2], ""], strict=True):
            inner = self._literal_pattern.split(reveal(part))
            stretches += inner[::2]
            added += *map(self._literals.get, inner[1::2]), self.control_tokens.get(control)

        tokens: list[int] = []
        for before, stretch, after in zip([None, *added], stretches, added, strict=False):
            tokens += self._encode_between(before, stretch, after)
            if after is not None:
                tokens.append(after)
        return tokens

    def with_bos(self, tokens: list[int]) -> list[int]:
        """The tokens behind one BOS, if the model wants it."""
        opening = self._frame.opening
        return tokens if tokens[:1] == opening else opening + tokens

    def with_special(self, tokens: list[int]) -> list[int]:
        """The tokens between one BOS or CLS and one EOS or SEP, each if the model wants it."""
        closing = self._frame.closing
        return self.with_bos(tokens) + ([] if tokens[-1:] == closing else closing)

    def pair(self, query: list[int], document: list[int]) -> tuple[list[int], int]:
        """A reranker's input, and where its tokens of the second type start.

        RoBERTa's form has a separator instead of a second type, so for it that is the end.
        """
        opening, closing, separator = self._frame
        first = opening + query + closing
        tokens = first + separator + document + closing
        return tokens, len(tokens if separator else first)

    def piece(self, token: int) -> bytes:
        """A token's bytes, which may end inside a character."""
        return self._piece(token)

    def reply_piece(self, token: int) -> bytes:
        """A token's bytes in a reply, which shows only the control tokens that frame its parts."""
        return b"" if token in self._silent else self._piece(token)

    def decode(self, tokens: Iterable[int], *, keep_prefix: bool = False) -> str:
        """The text, less the space that SentencePiece puts before it, unless that is kept."""
        text = b"".join(map(self._piece, tokens)).decode(errors="replace")
        return text.removeprefix(" ") if self._has_prefix and not keep_prefix else text

    def is_control(self, token: int) -> bool:
        return token in self._control

    def _encode_between(self, before: int | None, text: str, after: int | None) -> list[int]:
        if before in self._strips_right:
            text = text.lstrip(_WHITE_SPACE)
        if after in self._strips_left:
            text = text.rstrip(_WHITE_SPACE)
        if not text:
            return []
        if_missing = self._prefix == "missing" or (self._prefix == "first" and before is None)
        if self._prefix == "always" or (if_missing and text[0] not in (" ", SPACE_MARK)):
            text = f" {text}"
        return self._encode_plain(text)

    def _encode_plain(self, text: str) -> list[int]:
        try:
            return self._encoder.encode(text).ids
        except ValueError:  # some rules overflow the regex engine's stack on a million spaces
            if len(text) < _ALWAYS_FITS:
                raise
            half = len(text) // 2
            return self._encode_plain(text[:half]) + self._encode_plain(text[half:])


def _literals(vocabulary: Vocabulary, control: frozenset[int]) -> dict[str, int]:
    """The added tokens that any text may spell, such as `<think>`."""
    added = vocabulary.of_type(TokenType.USER_DEFINED)
    if vocabulary.kind == Kind.WORDPIECE:
        added = {text.removeprefix(SPACE_MARK): token for text, token in added.items()}
    return {text: token for text, token in added.items() if text and token not in control}
