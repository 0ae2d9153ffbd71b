"""How text is cut into words before byte-level BPE, by the name that GGUF gives the rule."""

from typing import NamedTuple


class PreTokenizer(NamedTuple):
    patterns: tuple[str, ...]  # each one cuts the pieces that the one before has left
    whole_words: bool = False  # a word that is in the vocabulary skips the merges
    adds_bos: bool = False  # unless the file says otherwise


DIGIT = r"\p{N}"
GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS, _SPACES = r" ?[^\s\p{L}\p{N}]+", r"\s*[\r\n]+|\s+(?!\S)|\s+"


def _words(number: str) -> str:
    return rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|{number}|{_SYMBOLS}[\r\n]*|{_SPACES}"


_GPT2 = PreTokenizer((GPT2_WORDS,))
_SINGLE_DIGITS = PreTokenizer((DIGIT, GPT2_WORDS))
_QWEN2 = PreTokenizer((_words(DIGIT),))
_CL100K = PreTokenizer((_words(r"\p{N}{1,3}"),))
_LLAMA3 = _CL100K._replace(whole_words=True, adds_bos=True)
_TEKKEN = _LLAMA3._replace(
    patterns=(
        rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|{DIGIT}|{_SYMBOLS}[\r\n/]*|{_SPACES}",
    )
)
_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
_DEEPSEEK_CODER = PreTokenizer(("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, DIGIT))

# The converter writes the first name of a rule.
PRE_TOKENIZERS = {
    **dict.fromkeys(["llama-bpe", "llama3", "llama-v3", "falcon3"], _LLAMA3),
    **dict.fromkeys(["smollm", "starcoder", "refact", "command-r", "minerva-7b"], _SINGLE_DIGITS),
    **dict.fromkeys(["gpt-2", "mpt", "olmo", "granite-docling"], _GPT2),
    **dict.fromkeys(["qwen2", "deepseek-r1-qwen", "stablelm2"], _QWEN2),
    **dict.fromkeys(["smaug-bpe", "dbrx"], _CL100K),
    "tekken": _TEKKEN,
    "deepseek-coder": _DEEPSEEK_CODER,
}
