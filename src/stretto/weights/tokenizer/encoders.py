"""The library's encoder for each kind of vocabulary. It sees only text between added tokens."""

from collections.abc import Callable

import numpy as np
import tokenizers
from gguf import Keys, TokenType
from tokenizers import models, normalizers, piece_normalizers, pre_tokenizers

from stretto.core.errors import ModelError, first_line
from stretto.weights.tokenizer import charsmap, keys
from stretto.weights.tokenizer.pretokenizers import PRE_TOKENIZERS, PreTokenizer
from stretto.weights.tokenizer.vocabulary import CONTROL_TYPES, SPACE_MARK, Kind, Vocabulary

_LONGEST_PIECE = 512  # SentencePiece's own limit
_LONGEST_BERT_WORD = 100
_QWEN_VOCABULARY = 150_000


def build_encoder(vocabulary: Vocabulary) -> tokenizers.CompiledTokenizer:
    try:
        return _BUILDERS[vocabulary.kind](vocabulary).compile()
    except ModelError:
        raise
    except Exception as error:  # the library raises nothing more specific
        raise vocabulary.file.corrupt(f"its vocabulary is broken: {first_line(error)}") from None


def pre_tokenizer(vocabulary: Vocabulary) -> PreTokenizer:
    name = vocabulary.file.get(Keys.Tokenizer.PRE, str, "default")
    if name not in PRE_TOKENIZERS:
        raise ModelError(
            f"{vocabulary.file.path} needs the pre-tokenizer {name[:80]!r}, which is not "
            "supported; use a newer GGUF of this model, or a model of a supported family"
        )
    return PRE_TOKENIZERS[name]


def _byte_bpe(vocabulary: Vocabulary) -> tokenizers.Tokenizer:
    file, rule = vocabulary.file, pre_tokenizer(vocabulary)
    whole_words = file.get(keys.WHOLE_WORDS, bool, rule.whole_words)
    encoder = tokenizers.Tokenizer(
        models.BPE(vocabulary.ids, _merges(vocabulary), ignore_merges=whole_words, byte_level=True)
    )
    encoder.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(tokenizers.Regex(cut.pattern), cut.behavior) for cut in rule.cuts]
    )
    # Older files do not say. A small vocabulary has borrowed Qwen's rule, not its normalizer.
    if file.get(keys.NFC, bool, rule.composes and len(vocabulary.texts) > _QWEN_VOCABULARY):
        encoder.normalizer = normalizers.NFC()
    return encoder


def _sentencepiece(vocabulary: Vocabulary) -> tokenizers.Tokenizer:
    # GGUF spells the spaces of an added token as they are.
    added = vocabulary.of_type(TokenType.USER_DEFINED)
    marked = {text.replace(" ", SPACE_MARK): token for text, token in added.items()}
    if vocabulary.kind == Kind.GEMMA4:
        merges = _merges(vocabulary)
    else:
        scores = vocabulary.scores("SentencePiece")
        if Keys.Tokenizer.MERGES in vocabulary.file.metadata:
            merges = _merges(vocabulary)
        else:
            merges = _merges_by_score(marked | vocabulary.of_type(TokenType.NORMAL), scores)
    unknown = vocabulary.named("unknown")
    model = models.BPE(
        marked | vocabulary.ids,
        merges,
        unk_token=None if unknown is None else vocabulary.texts[unknown],
        fuse_unk=True,
        byte_fallback=True,
    )
    encoder = tokenizers.Tokenizer(model)
    encoder.normalizer = normalizers.Replace(" ", SPACE_MARK)
    return encoder


def _merges(vocabulary: Vocabulary) -> list[tuple[str, str]]:
    """The file's merges, less those that would make a control token out of plain text."""
    control = vocabulary.of_type(*CONTROL_TYPES)
    merges = vocabulary.file.get_list(Keys.Tokenizer.MERGES, str)
    return [text.partition(" ")[::2] for text in merges if text.replace(" ", "") not in control]


def _merges_by_score(pieces: dict[str, int], scores: list[float]) -> list[tuple[str, str]]:
    """SentencePiece joins the two neighbors that make the best piece, wherever they meet."""
    if max(map(len, pieces), default=0) > _LONGEST_PIECE:
        raise ValueError(f"a piece has more than {_LONGEST_PIECE} characters")
    # Runs of spaces have one score, and the leftmost pair wins, so the longer run grows first.
    ranked = sorted(pieces, key=lambda text: (scores[pieces[text]], len(text)), reverse=True)
    return [
        (left, right)
        for text in ranked
        for cut in range(len(text) - 1, 0, -1)
        if (left := text[:cut]) in pieces and (right := text[cut:]) in pieces
    ]


def _unigram(vocabulary: Vocabulary) -> tokenizers.Tokenizer:
    file, scores = vocabulary.file, vocabulary.scores("Unigram")
    # No space reaches the model, so a token that is spelled with one is never chosen.
    entries = [
        (text, score) if text and type_ == TokenType.NORMAL else (f" {token}", 0.0)
        for token, (text, type_, score) in enumerate(
            zip(vocabulary.texts, vocabulary.types, scores, strict=True)
        )
    ]
    encoder = tokenizers.Tokenizer(models.Unigram(entries, _unknown(vocabulary)))
    if numbers := file.get_list(Keys.Tokenizer.PRECOMPILED_CHARSMAP, int, []):
        rules = np.array(numbers).astype(np.uint8).tobytes()
        if not charsmap.is_sound(rules):
            raise file.corrupt(f"{Keys.Tokenizer.PRECOMPILED_CHARSMAP} is broken")
        encoder.normalizer = normalizers.Precompiled(rules)
    collapses = file.get(Keys.Tokenizer.REMOVE_EXTRA_WS, bool, False)
    prefixes = collapses or file.get(Keys.Tokenizer.ADD_PREFIX, bool, False)
    encoder.piece_normalizer = piece_normalizers.Metaspace(
        SPACE_MARK, "always" if prefixes else "never", "any_unicode" if collapses else "only_space"
    )
    encoder.pre_tokenizer = pre_tokenizers.Split(SPACE_MARK, "merged_with_next")
    return encoder


def _wordpiece(vocabulary: Vocabulary) -> tokenizers.Tokenizer:
    file = vocabulary.file
    # GGUF marks the pieces that begin a word, and BERT those that go on with one.
    pieces = {
        text[1:] if text.startswith(SPACE_MARK) and len(text) > 1 else f"##{text}": token
        for text, token in vocabulary.of_type(TokenType.NORMAL, TokenType.USER_DEFINED).items()
    }
    model = models.WordPiece(
        pieces | {"[UNK]": _unknown(vocabulary)}, max_input_chars_per_word=_LONGEST_BERT_WORD
    )
    encoder = tokenizers.Tokenizer(model)
    # Older files do not say, but only a cased vocabulary has capitals.
    lowercase = file.get(keys.LOWERCASE, bool, "The" not in pieces)
    encoder.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=file.get(keys.SPLITS_CHINESE, bool, True),
        strip_accents=file.get(keys.STRIP_ACCENTS, bool, lowercase),
        lowercase=lowercase,
    )
    encoder.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return encoder


def _unknown(vocabulary: Vocabulary) -> int:
    if (token := vocabulary.named("unknown")) is None:
        raise vocabulary.file.corrupt(f"{Keys.Tokenizer.UNK_ID} is missing")
    return token


_BUILDERS: dict[Kind, Callable[[Vocabulary], tokenizers.Tokenizer]] = {
    Kind.BYTE_BPE: _byte_bpe,
    Kind.SENTENCEPIECE: _sentencepiece,
    Kind.GEMMA4: _sentencepiece,
    Kind.UNIGRAM: _unigram,
    Kind.WORDPIECE: _wordpiece,
}
