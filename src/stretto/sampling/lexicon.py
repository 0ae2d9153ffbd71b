"""A vocabulary as grammars see it: control tokens are special, and all others are their bytes."""

import re
from collections.abc import Iterable

from llguidance import LLTokenizer, TokenizerWrapper

from stretto.sampling.memo import per_tokenizer
from stretto.weights.tokenizer import Tokenizer

_SPECIAL_MARK = b"\xff"  # llguidance's, which no UTF-8 text contains
_SPECIAL = re.compile(rb"\xff(?:\[(\d+)\])?")  # how a forced text names a token


class _Vocabulary:
    """In the form that llguidance reads."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        pieces = map(tokenizer.piece, range(len(tokenizer)))
        self.tokens = [b"" if piece.startswith(_SPECIAL_MARK) else piece for piece in pieces]
        self.special_token_ids = sorted({*tokenizer.control_tokens.values(), *tokenizer.end_tokens})
        self.ends = sorted(tokenizer.end_tokens)
        if not self.ends:  # it insists on one, so it gets one that no model can write
            self.ends = [len(self.tokens)]
            self.tokens.append(b"")
        self.eos_token_id = self.ends[0]

    def __call__(self, text: bytes) -> list[int]:
        """It would tokenize only to force tokens, which our grammars never ask for."""
        return []


class Lexicon:
    def __init__(self, tokenizer: Tokenizer) -> None:
        vocabulary = _Vocabulary(tokenizer)
        self.guidance = LLTokenizer(TokenizerWrapper(vocabulary), eos_token=vocabulary.ends)
        self._byte_tokens = {
            piece[0]: token
            for token, piece in enumerate(vocabulary.tokens)
            if len(piece) == 1 and not tokenizer.is_control(token)
        }

    def spell(self, text: bytes) -> list[int] | None:
        """A token for each byte, if the vocabulary has them."""
        if not all(byte in self._byte_tokens for byte in text):
            return None
        return [self._byte_tokens[byte] for byte in text]

    def tokens_of(self, forced: bytes, tokenizer: Tokenizer) -> list[int]:
        """For a forced text, as far as it has whole characters."""
        parts, tokens = _SPECIAL.split(forced), []
        for data, special in zip(parts[::2], [*parts[1::2], None], strict=True):
            text = data.decode(errors="ignore")
            if not data.startswith(text.encode()):
                break
            usual = tokenizer.encode(text, parse_control=False)
            is_exact = b"".join(map(tokenizer.piece, usual)) == text.encode()
            # SentencePiece puts a space before a text.
            tokens += usual if is_exact else self.guidance.greedy_tokenize(text)
            if not special or len(text.encode()) < len(data):
                break
            tokens.append(int(special))
        return tokens


def forced_form(token: int, tokenizer: Tokenizer) -> bytes:
    if tokenizer.is_control(token):
        return b"%s[%d]" % (_SPECIAL_MARK, token)
    return tokenizer.piece(token)


def without_tokens(forced: bytes, tokens: Iterable[int], tokenizer: Tokenizer) -> bytes:
    """What is left of a forced text once those have been written."""
    for form in (forced_form(token, tokenizer) for token in tokens):
        forced = forced[len(form) :] if forced.startswith(form) else b""
    return forced


@per_tokenizer(1)
def lexicon_of(tokenizer: Tokenizer) -> Lexicon:
    return Lexicon(tokenizer)
