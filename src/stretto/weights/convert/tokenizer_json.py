"""What a tokenizer.json does to text, as GGUF's keys. What they cannot say is refused."""

import base64
import json
import re
from pathlib import Path

import tokenizers
from gguf import Keys

from stretto.core.errors import ModelError, first_line
from stretto.weights.convert.text_files import Json, read_text
from stretto.weights.tokenizer import keys
from stretto.weights.tokenizer.pretokenizers import DIGIT, PRE_TOKENIZERS, Cut
from stretto.weights.tokenizer.vocabulary import SPACE_MARK, Kind

_BEFORE_MARKS = {"type": "Split", "pattern": {"String": SPACE_MARK}, "behavior": "MergedWithNext"}


class TokenizerJson:
    def __init__(self, path: Path) -> None:
        self._path, text = path, read_text(path)
        try:  # the library brings every older layout into its newest
            content = json.loads(tokenizers.Tokenizer.from_str(text).to_str())
        except ValueError as error:
            raise ModelError(
                f"{path} cannot be loaded ({first_line(error)}); download it again, or use a GGUF"
            ) from None
        self.model: Json = content["model"]
        self.added: list[Json] = content["added_tokens"]
        self.templates: Json | None = content["post_processor"]
        self._normalizers = _steps(content["normalizer"], "normalizers")
        self._spaces: Json = content["piece_normalizer"] or {}
        self._pre_tokenizers = _steps(content["pre_tokenizer"], "pretokenizers")

    def metadata(self) -> Json:
        """The kind of tokenizer and its settings."""
        match self.model:
            case {"type": "BPE", "byte_level": True}:
                return self._byte_bpe()
            case {"type": "BPE", "byte_fallback": True}:
                return self._sentencepiece()
            case {"type": "Unigram"} if not self.model.get("byte_fallback"):
                return self._unigram()
            case {"type": "WordPiece", "continuing_subword_prefix": "##"}:
                return self._wordpiece()
        raise ModelError(
            f"{self._path} is not byte-level BPE, SentencePiece, Unigram or WordPiece; "
            "use a GGUF of this model"
        )

    def merges(self) -> list[str]:
        pairs = self.model.get("merges", [])
        if self._spaces and self._pre_tokenizers:  # cut before each space, so none joins its left
            pairs = [(left, right) for left, right in pairs if not right.startswith(SPACE_MARK)]
        return [f"{left} {right}" for left, right in pairs]

    def _byte_bpe(self) -> Json:
        self._allow("normalizer", self._normalizers, {"type": "NFC"})
        self._allow("pre-tokenizer", [self._spaces] if self._spaces else [])
        cuts = tuple(map(_cut, self._pre_tokenizers))
        rules = {name: rule for name, rule in PRE_TOKENIZERS.items() if rule.cuts == cuts}
        if not rules:
            raise self._unsupported("pre-tokenizer", [cut.pattern for cut in cuts])
        whole_words = bool(self.model.get("ignore_merges"))
        name = min(rules, key=lambda name: rules[name].whole_words != whole_words)
        return {
            Keys.Tokenizer.MODEL: Kind.BYTE_BPE.value,
            Keys.Tokenizer.PRE: name,
            keys.NFC: bool(self._normalizers),
            keys.WHOLE_WORDS: whole_words,
        }

    def _sentencepiece(self) -> Json:
        prepend = {"type": "Prepend", "prepend": SPACE_MARK}
        mark = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
        self._allow("normalizer", self._normalizers, prepend, mark)
        # Gemma cuts at spaces when none is left.
        no_cut = {"type": "Split", "pattern": {"String": " "}}
        self._allow("pre-tokenizer", self._pre_tokenizers, _BEFORE_MARKS, no_cut)
        prefix = {"always": "missing", "first": "first"}.get(self._spaces.get("prepend", ""))
        if prepend in self._normalizers:
            prefix = "always"
        kind = Kind.GEMMA4 if "<|turn>" in self.model["vocab"] else Kind.SENTENCEPIECE
        return {
            Keys.Tokenizer.MODEL: kind.value,
            Keys.Tokenizer.PRE: "default",
            Keys.Tokenizer.ADD_PREFIX: bool(prefix),
            keys.SPACE_PREFIX: prefix,
        }

    def _unigram(self) -> Json:
        collapse = {"type": "Replace", "pattern": {"Regex": " {2,}"}}
        allowed = {"type": "Precompiled"}, {"type": "Strip"}, collapse
        self._allow("normalizer", self._normalizers, *allowed)
        self._allow("pre-tokenizer", self._pre_tokenizers, _BEFORE_MARKS)
        steps = {step["type"]: step for step in self._normalizers}
        collapses = "Replace" in steps or self._spaces.get("whitespace_match") == "any_unicode"
        charsmap = steps.get("Precompiled", {}).get("precompiled_charsmap")
        return {
            Keys.Tokenizer.MODEL: Kind.UNIGRAM.value,
            Keys.Tokenizer.PRE: "default",
            Keys.Tokenizer.ADD_PREFIX: self._spaces.get("prepend", "never") != "never",
            Keys.Tokenizer.REMOVE_EXTRA_WS: collapses,
            Keys.Tokenizer.PRECOMPILED_CHARSMAP: base64.b64decode(charsmap) if charsmap else None,
        }

    def _wordpiece(self) -> Json:
        match self._normalizers, self._pre_tokenizers:
            case [{"type": "BertNormalizer"} as bert], [{"type": "BertPreTokenizer"}]:
                lowercase, strips = bert["lowercase"], bert["strip_accents"]
                return {
                    Keys.Tokenizer.MODEL: Kind.WORDPIECE.value,
                    Keys.Tokenizer.PRE: "bert-bge",
                    keys.LOWERCASE: lowercase,
                    keys.STRIP_ACCENTS: lowercase if strips is None else strips,
                    keys.SPLITS_CHINESE: bert["handle_chinese_chars"],
                }
        raise self._unsupported("pre-tokenizer", self._normalizers + self._pre_tokenizers)

    def _allow(self, role: str, steps: list[Json], *allowed: Json) -> None:
        for step in steps:
            if not any(form.items() <= step.items() for form in allowed):
                raise self._unsupported(role, step)

    def _unsupported(self, role: str, description: object) -> ModelError:
        return ModelError(
            f"the {role} of {self._path} is not supported ({json.dumps(description)[:200]}); "
            "use a GGUF of this model"
        )


def _steps(component: Json | None, key: str) -> list[Json]:
    """A component as a flat list, whether or not it is a sequence, with each regex as its text."""
    match component:
        case None:
            return []
        case {"type": "Sequence"}:
            return [step for inner in component[key] for step in _steps(inner, key)]
        case {"pattern": {"Regex": {"pattern": str(regex)}}}:
            return [component | {"pattern": {"Regex": regex}}]
    return [component]


def _cut(step: Json) -> Cut:
    """The cut that a pre-tokenizer step amounts to; anything unusual matches no known rule."""
    match step:
        case {"type": "Digits", "individual_digits": True}:
            return Cut(DIGIT)
        case {"type": "Split", "pattern": {"Regex": str(regex)}}:
            behavior = re.sub("(?<=.)(?=[A-Z])", "_", step.get("behavior", "Isolated")).lower()
            # Phi-4 and Granite 4 drop what their pattern does not match, and it matches all.
            if step.get("invert"):
                behavior = "isolated" if behavior == "removed" else "inverted"
            return Cut(regex.replace("\r", r"\r").replace("\n", r"\n"), behavior)
    return Cut(str(step["type"]))
