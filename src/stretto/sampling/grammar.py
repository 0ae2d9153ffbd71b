"""Grammars of every kind, compiled by llguidance, and the parser that follows a reply."""

import random
import re
import time
from collections.abc import Sequence

import numpy as np
from llguidance import LLMatcher, LLParserLimits, regex_to_lark
from numpy.typing import NDArray

from stretto.core.constraints import Grammar
from stretto.core.errors import RequestError
from stretto.sampling.allowance import Allowance, too_slow
from stretto.sampling.depth import check_lark
from stretto.sampling.gbnf import gbnf_to_lark
from stretto.sampling.lexicon import forced_form, lexicon_of, without_tokens
from stretto.sampling.memo import per_tokenizer
from stretto.sampling.schema import MOST_NESTING, schema_to_lark, with_prepared_schemas
from stretto.weights.tokenizer import Tokenizer

MOST_CHARACTERS = 2**20
SECONDS_PER_TOKEN, RESERVE_SECONDS = 0.1, 1.0  # for masks
_FORESIGHT_PER_TOKEN, _FORESIGHT_RESERVE = 0.0005, 0.02  # seconds, for finding forced text
_MOST_FORESEEN = 256  # bytes
_MOST_SPELLINGS = 64  # tokens that one text may begin with
_PROBED_TOKENS, _PROBE_SECONDS = 48, 0.25
_ESCAPE = re.compile(rb"\\(.)")

Mask = NDArray[np.bool_]

# Otherwise a mask would allow only the usual tokenization of a fixed text.
_HEADER = '%llguidance {"no_forcing": true}\n'
_LIMITS = LLParserLimits(
    max_items_in_row=20_000,
    step_max_items=2_000_000,
    step_lexer_fuel=2_000_000,
    verbose_errors=False,
)


class Parser:
    """Knows which tokens may come next. Past one of llguidance's limits it raises RequestError."""

    def __init__(self, grammar: Grammar, tokenizer: Tokenizer) -> None:
        self._field, self._tokenizer = grammar.field, tokenizer
        try:
            self._start = _compiled(tokenizer, grammar.kind, grammar.text)
        except RecursionError:
            raise RequestError(self._field, f"it may nest at most {MOST_NESTING} deep") from None
        except ValueError as error:
            raise RequestError(self._field, _one_line(str(error))) from None
        self._has_json = grammar.kind in ("json_schema", "lark")
        self._matcher = self._start.deep_copy()
        self._mask: Mask | None = None
        self._allowance = Allowance(SECONDS_PER_TOKEN, RESERVE_SECONDS)
        self._foresight = Allowance(_FORESIGHT_PER_TOKEN, _FORESIGHT_RESERVE)
        self._foreseen = b""  # what is left of the last forced text
        self.read: list[int] = []

    @property
    def is_whole(self) -> bool:
        return self._matcher.is_accepting()

    def allows(self, token: int) -> bool:
        if token in self._tokenizer.end_tokens:  # only the mask knows those that a rule names
            return self.is_whole or bool(self.mask()[token])
        return self.allows_all([token])

    def allows_all(self, tokens: Sequence[int]) -> bool:
        return not tokens or self._matcher.validate_tokens(list(tokens)) == len(tokens)

    def respelt(self, token: int) -> list[int] | None:
        """Tokens that it can read for one with JSON's escaped slash, which llguidance lacks."""
        if not (self._has_json and b"/" in (piece := self._tokenizer.piece(token))):
            return None
        backslashes = 0
        for earlier in map(self._tokenizer.piece, reversed(self.read)):
            backslashes += len(earlier) - len(rest := earlier.rstrip(b"\\"))
            if rest:
                break
        begun = b"\\" * (backslashes % 2)
        text = _ESCAPE.sub(lambda m: rb"\u002f" if m[1] == b"/" else m[0], begun + piece)
        if text == begun + piece:
            return None
        tokens = lexicon_of(self._tokenizer).spell(text[len(begun) :])
        return tokens if tokens and self.allows_all(tokens) else None

    def mask(self) -> Mask:
        """The tokens that may come next. It is cached, so the caller must not change it."""
        if self._mask is None:
            with self._allowance.spending(self._field):
                bits = self._matcher.compute_bitmask()
            self._check()
            self._mask = _unpacked(bits, self._tokenizer)
        return self._mask

    def forced(self) -> list[int]:
        """The usual tokens of the text that must come next, as far as that is quick to find."""
        lexicon = lexicon_of(self._tokenizer)
        letters = lexicon.spell(b"ez") or []  # for `_is_free`: any two that open text allows
        if not (self._foreseen or self._foresight.is_spent or _is_free(self._matcher, letters)):
            with self._foresight.spending(self._field):
                self._foreseen = self._forced_text(letters)
        return lexicon.tokens_of(self._foreseen, self._tokenizer) if self._foreseen else []

    def accept(self, tokens: Sequence[int]) -> None:
        self._mask = None
        self._allowance.note_token()
        self._foresight.note_token()
        self.read += tokens
        if self._foreseen:
            self._foreseen = without_tokens(self._foreseen, tokens, self._tokenizer)
        if tokens and not self._matcher.consume_tokens(list(tokens)):
            self._check()

    def go_back(self, length: int) -> None:
        """Reads its first `length` tokens anew: not all grammars allow llguidance's rollback."""
        if length < len(self.read):
            kept, self.read, self._matcher = self.read[:length], [], self._start.deep_copy()
            self._foreseen = b""
            self.accept(kept)

    def _forced_text(self, letters: list[int]) -> bytes:
        """From masks: `compute_ff_bytes` has no bound, and a short grammar can force gigabytes."""
        matcher, text, tokenizer = self._matcher.deep_copy(), b"", self._tokenizer
        while len(text) < _MOST_FORESEEN and not matcher.is_accepting():
            allowed = np.flatnonzero(_unpacked(matcher.compute_bitmask(), tokenizer))
            if not 0 < len(allowed) <= _MOST_SPELLINGS:
                break
            forms = {forced_form(token, tokenizer): token for token in allowed.tolist()}
            if not (first := min(forms)) or not max(forms).startswith(first):
                break
            text += first
            if not matcher.consume_token(forms[first]) or _is_free(matcher, letters):
                break
        return text

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = _one_line(self._matcher.get_error())
            raise RequestError(self._field, f"the reply cannot go on under it: {reason}")


def _is_free(matcher: LLMatcher, letters: list[int]) -> bool:
    """A quick sign of open text, such as the inside of a string."""
    return bool(letters) and all(matcher.validate_tokens([letter]) for letter in letters)


@per_tokenizer(64)
def _compiled(tokenizer: Tokenizer, kind: str, text: str) -> LLMatcher:
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"it may have at most {MOST_CHARACTERS} characters")
    lark = _as_lark(tokenizer, kind, text)
    check_lark(lark)
    definition = LLMatcher.grammar_from_lark(_HEADER + lark)
    matcher = LLMatcher(lexicon_of(tokenizer).guidance, definition, log_level=0, limits=_LIMITS)
    matcher.compute_bitmask()  # finds a grammar that matches nothing
    if matcher.is_error():
        raise ValueError(matcher.get_error())
    if kind != "lark":  # a tool is never refused for its schema
        _probe(matcher.deep_copy(), tokenizer)
    return matcher


def _probe(matcher: LLMatcher, tokenizer: Tokenizer) -> None:
    """Writes the beginning of a reply at random, to meet a limit before a stream has begun."""
    draw, began = random.Random(0), time.thread_time()
    for count in range(1, _PROBED_TOKENS + 1):
        allowed = _unpacked(matcher.compute_bitmask(), tokenizer)
        allowed[list(tokenizer.end_tokens)] = False
        if (tokens := np.flatnonzero(allowed)).size:
            matcher.consume_token(int(tokens[draw.randrange(tokens.size)]))
        if matcher.is_error():
            if "NoExtension" in (error := matcher.get_error()):
                return  # a dead end is no limit, and a model may never go there
            raise ValueError(f"a reply could not go on under it: {error}")
        if (spent := time.thread_time() - began) > RESERVE_SECONDS + count * SECONDS_PER_TOKEN:
            raise ValueError(too_slow(SECONDS_PER_TOKEN))
        if not tokens.size or _PROBE_SECONDS < spent < count * SECONDS_PER_TOKEN:
            return


def _unpacked(bits: bytes, tokenizer: Tokenizer) -> Mask:
    packed = np.frombuffer(bits, np.uint8)
    return np.unpackbits(packed, count=len(tokenizer), bitorder="little").view(np.bool_)


def _as_lark(tokenizer: Tokenizer, kind: str, text: str) -> str:
    if kind == "json_schema":
        return schema_to_lark(text)
    if kind == "regex":
        return f"start: /{regex_to_lark(text, 'dw')}/"
    if kind == "lark" or text.lstrip().startswith("%llguidance"):
        return with_prepared_schemas(text)
    return gbnf_to_lark(text, tokenizer)


def _one_line(error: str) -> str:
    """llguidance's error, without quotations of Lark that the caller may never have seen."""
    if "symbols.len()" in error:  # an assertion, not one of its limits
        return "it is too large: it may compile to at most 65,000 symbols"
    error = re.sub(
        r"^(at )?\d+\(\d+\): ", "", re.split(r"\n +\d+ \||<non-verbose/>|<backtrace>", error)[0]
    )
    error = re.sub(r"(?s)regex parse error:.*\nerror:", "in a regex:", error)
    return " ".join(error.replace("NoExtensionBias", "no text matches it").split())[:300]
