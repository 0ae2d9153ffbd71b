"""Unicode allowlists: rules on code points become a bias for each token."""

import math
import re
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from stretto.core.constraints import Allowlist
from stretto.core.errors import RequestError
from stretto.sampling.memo import per_tokenizer
from stretto.weights.tokenizer import Tokenizer

_RULE = re.compile(
    r"(?:(?P<low>[0-9]{0,10})(?P<dots>\.\.)?(?P<high>[0-9]{0,10}|-1),?)"
    r"(?P<script>[A-Za-z_]*|\*)(?::(?P<bias>[-+]?[0-9]{0,9}\.?[0-9]{1,9}))?"
)
_NEUTRAL = regex.compile(r"[\p{Script=Common}\p{Script=Inherited}]+")

Biases = NDArray[np.float32]


class _Rule(NamedTuple):
    low: int
    high: float
    script: regex.Pattern[str] | None
    bias: float


class _Spellings(NamedTuple):
    """The code points of the tokens that are whole text."""

    tokens: NDArray[np.int64]
    starts: NDArray[np.int64]  # of each token in `letters`
    letters: NDArray[np.int64]  # places in the alphabet
    alphabet: NDArray[np.uint32]


class Stage(NamedTuple):
    rule_set: int = 0
    tail: bytes = b""  # in which the next keyword may have begun


class Scripts:
    def __init__(self, allowlist: Allowlist, tokenizer: Tokenizer) -> None:
        self._keywords = [keyword.encode() for keyword in allowlist.keywords]
        self._delay = allowlist.delay
        self._biases = _all_biases(tokenizer, allowlist.rule_sets, allowlist.tokens)

    def biases(self, stage: Stage) -> Biases | None:
        return self._biases[stage.rule_set] if stage.rule_set < len(self._biases) else None

    def after(self, stage: Stage, piece: bytes, written: int) -> Stage:
        """`written` counts the tokens before this one."""
        if written < self._delay:
            return stage
        index, text = stage.rule_set, stage.tail + piece
        while index < len(self._keywords) and (keyword := self._keywords[index]) in text:
            index, text = index + 1, text[text.find(keyword) + len(keyword) :]
        return Stage(index, text[-len(self._keywords[index]) :] if self._keywords[index:] else b"")


@per_tokenizer(8)
def _all_biases(
    tokenizer: Tokenizer, rule_sets: tuple[tuple[str, ...], ...], allowed: frozenset[int]
) -> list[Biases | None]:
    parsed = [[_parsed(rule) for rule in rules] for rules in rule_sets]
    return [_biases(tokenizer, rules, allowed) if rules else None for rules in parsed]


def _biases(tokenizer: Tokenizer, rules: list[_Rule], allowed: frozenset[int]) -> Biases:
    tokens, starts, letters, alphabet = _spellings(tokenizer)
    of_letter = np.full(len(alphabet), -math.inf, np.float32)
    for rule in reversed(rules):
        fits = (alphabet >= rule.low) & (alphabet <= rule.high)
        of_letter[fits & _in_script(alphabet, rule.script) if rule.script else fits] = rule.bias
    is_foreign = np.isinf(of_letter) & ~_in_script(alphabet, _NEUTRAL)

    biases = np.full(len(tokenizer), -math.inf, np.float32)
    biases[tokens] = np.maximum.reduceat(of_letter[letters], starts)
    biases[tokens[np.logical_or.reduceat(is_foreign[letters], starts)]] = -math.inf
    # Control tokens are not text, and a reply must be able to end.
    biases[[*allowed, *tokenizer.control_tokens.values()]] = max(rule.bias for rule in rules)
    return biases


def _in_script(alphabet: NDArray[np.uint32], script: regex.Pattern[str]) -> NDArray[np.bool_]:
    found = np.zeros(len(alphabet), np.bool_)
    for match in script.finditer(alphabet.tobytes().decode("utf-32-le")):
        found[match.start() : match.end()] = True
    return found


@per_tokenizer(1)
def _spellings(tokenizer: Tokenizer) -> _Spellings:
    texts = {}
    for token in range(len(tokenizer)):
        piece = tokenizer.piece(token)
        if piece and (text := piece.decode(errors="ignore")).encode() == piece:
            texts[token] = text
    points = np.frombuffer("".join(texts.values()).encode("utf-32-le"), np.uint32)
    alphabet, letters = np.unique(points, return_inverse=True)
    starts = np.cumsum([0, *map(len, texts.values())])[:-1]
    return _Spellings(np.array(list(texts)), starts, letters, alphabet)


def _parsed(text: str) -> _Rule:
    found = _RULE.fullmatch(text.strip())
    if not found or not (found["low"] or found["high"] or found["script"]):
        raise RequestError("allowlist_rules", f"{text[:40]!r} is not LOW..HIGH,SCRIPT:BIAS")
    low, name, bias = int(found["low"] or 0), found["script"].lower(), float(found["bias"] or 0)
    high = math.inf if found["high"] in ("", "-1") else int(found["high"])
    if found["low"] and not found["dots"]:
        high = low
    if name in ("", "*", "ascii"):
        return _Rule(low, min(high, 0x7F) if name == "ascii" else high, None, bias)
    try:
        return _Rule(low, high, regex.compile(rf"\p{{Script={name}}}+"), bias)
    except regex.error:
        raise RequestError("allowlist_rules", f"{name[:40]!r} is not a Unicode script") from None
