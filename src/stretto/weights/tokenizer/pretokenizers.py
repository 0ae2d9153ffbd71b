"""How text is cut into words before byte-level BPE, by the name that GGUF gives the rule."""

from typing import NamedTuple


class Cut(NamedTuple):
    pattern: str
    behavior: str = "isolated"  # what becomes of a match, in the library's words


class PreTokenizer(NamedTuple):
    cuts: tuple[Cut, ...]  # each one cuts the pieces that the one before has left
    # The rest holds unless the file says otherwise.
    whole_words: bool = False  # a word that is in the vocabulary skips the merges
    adds_bos: bool = False
    composes: bool = False  # text is brought into NFC first


def _rule(*patterns: str) -> PreTokenizer:
    return PreTokenizer(tuple(map(Cut, patterns)))


DIGIT = r"\p{N}"
_THREE_DIGITS = r"\p{N}{1,3}"
_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS, _SPACES = r" ?[^\s\p{L}\p{N}]+", r"\s*[\r\n]+|\s+(?!\S)|\s+"


def _words(number: str) -> str:
    return rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|{number}|{_SYMBOLS}[\r\n]*|{_SPACES}"


def _cased_words(number: str, ending: str = "") -> str:
    words = rf"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{number}|{_SYMBOLS}[\r\n/]*|{_SPACES}"


_GPT2 = _rule(_GPT2_WORDS)
_STARCODER = _rule(DIGIT, _GPT2_WORDS)
_CL100K = _rule(_words(_THREE_DIGITS))
_GLM4 = _CL100K._replace(whole_words=True)
_LLAMA3 = _GLM4._replace(adds_bos=True)
_TEKKEN = _rule(_cased_words(DIGIT))._replace(whole_words=True, adds_bos=True)
_O200K = _rule(_cased_words(_THREE_DIGITS, f"{_CONTRACTION}?"))
_SINGLE_DIGITS = _rule(_words(DIGIT))
_QWEN35 = _rule(
    rf"{_CONTRACTION}|{_LEAD}[\p{{L}}\p{{M}}]+|{DIGIT}"
    rf"| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
)
_LAGUNA = PreTokenizer(
    (Cut(r"(?:\r?\n)+", "merged_with_next"), *_SINGLE_DIGITS.cuts), adds_bos=True
)

_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
_CASED_LETTERS = (
    "A-Za-z\xb5\xc0-\xd6\xd8-\xf6\xf8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373"
    "\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5"
    "\u03f7-\u0481\u048a-\u052f\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba"
    "\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45"
    "\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe"
    "\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc"
    "\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139"
    "\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2"
    "\u2cf3\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf"
    "\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a\U00010400-\U0001044f\U000104b0-\U000104d3"
    "\U000104d8-\U000104fb\U00010c80-\U00010cb2\U00010cc0-\U00010cf2\U000118a0-\U000118df"
    "\U0001e900-\U0001e943"
)
_PUNCTUATION = "!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002"
_DEEPSEEK_CODER = _rule(r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, DIGIT)
_DEEPSEEK_V2 = _rule(
    r"[\r\n]", rf"\s?[{_CASED_LETTERS}]+", rf"\s?[{_PUNCTUATION}]+", r"\s+$", _CJK, DIGIT
)
_DEEPSEEK_V3 = _rule(
    _THREE_DIGITS,
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + _SPACES,
)

# The converter writes the first name of a rule.
_NAMES = {
    _LLAMA3: "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 jina-v5-nano",
    _GLM4: "glm4 chatglm-bpe",
    _CL100K: "dbrx smaug-bpe",
    _STARCODER: "smollm starcoder refact command-r codeshell exaone minerva-7b",
    _GPT2: "gpt-2 phi-2 mpt olmo jais trillion granite-docling gigachat a.x-4.0 mellum exaone4 "
    "modern-bert roberta-bpe jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code",
    _SINGLE_DIGITS._replace(composes=True): "qwen2 deepseek-r1-qwen f2llmv2",
    _SINGLE_DIGITS: "stablelm2 megrez kormo hunyuan solar-open grok-2",
    _QWEN35._replace(composes=True): "qwen35",
    _TEKKEN: "tekken pixtral",
    _O200K: "gpt-4o llama4 kanana2 talkie",
    _O200K._replace(composes=True): "minimax-m2",
    _LAGUNA: "laguna",
    _rule(DIGIT, r"\s+|\w+|[^\w\s]+"): "soprano",
    _DEEPSEEK_CODER: "deepseek-coder",
    _DEEPSEEK_V2: "deepseek-llm",
    _DEEPSEEK_V3: "deepseek-v3 hunyuan-dense joyai-llm",
}
PRE_TOKENIZERS = {name: rule for rule, names in _NAMES.items() for name in names.split()}
