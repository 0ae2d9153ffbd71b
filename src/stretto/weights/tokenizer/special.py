"""The tokens that have a role: those around a text, at the end of a reply, and next to spaces."""

from typing import NamedTuple

from gguf import Keys, TokenType

from stretto.weights.tokenizer import keys
from stretto.weights.tokenizer.encoders import pre_tokenizer
from stretto.weights.tokenizer.vocabulary import Kind, Vocabulary

# Many files mark only one of the tokens with which their model ends a turn.
_END_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
_END_TEXTS = {
    *("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|end|>", "<|endoftext|>"),
    *("<eos>", "<end_of_turn>", "<end_of_utterance>", "<turn|>", "<|tool_response>"),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<EOT>", "[EOT]", "[EOS]"),
    *("<|fim_pad|>", "<fim_pad>", "<|repo_name|>", "<reponame>", "<|file_sep|>"),
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
    "</assistant>",
}
# In gpt-oss and Solar, a reply is several messages, and these frame them.
_MESSAGE_MARKS = {"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"}
_MESSAGE_FORMATS = ({"<|return|>", "<|call|>"}, {"<|flush|>", "<|calls|>"})
_GLM_ENDS = {"<|user|>", "<|observation|>"}


class Frame(NamedTuple):
    """What the vocabulary wants around a text. Each list has one token or none."""

    opening: list[int]
    closing: list[int]
    separator: list[int]  # between the texts of a pair, after the first one's closing


def frame(vocabulary: Vocabulary) -> Frame:
    file, kind = vocabulary.file, vocabulary.kind

    def token(*roles: str) -> list[int]:
        return [found for found in map(vocabulary.named, roles) if found is not None][:1]

    if kind == Kind.WORDPIECE:
        opening, closing = token("cls", "bos"), token("seperator", "eos")
    else:
        usual = (
            pre_tokenizer(vocabulary).adds_bos if kind == Kind.BYTE_BPE else kind != Kind.UNIGRAM
        )
        # Early Gemma 4 files deny the BOS that the model needs.
        adds_bos = file.get(Keys.Tokenizer.ADD_BOS, bool, usual) or kind == Kind.GEMMA4
        adds_eos = file.get(Keys.Tokenizer.ADD_EOS, bool, kind == Kind.UNIGRAM)
        opening, closing = token("bos") if adds_bos else [], token("eos") if adds_eos else []
    # RoBERTa and its heirs double the token between two texts, which older files do not say.
    is_roberta = kind in (Kind.UNIGRAM, Kind.BYTE_BPE) and bool(opening and closing)
    separates = file.get(Keys.Tokenizer.ADD_SEP, bool, is_roberta)
    return Frame(opening, closing, token("seperator", "eos") if separates else [])


def message_marks(vocabulary: Vocabulary) -> frozenset[int]:
    """Control tokens that are part of a reply's text."""
    if any(marks <= vocabulary.ids.keys() for marks in _MESSAGE_FORMATS):
        return _tokens(vocabulary, _MESSAGE_MARKS)
    return frozenset()


def end_tokens(vocabulary: Vocabulary) -> frozenset[int]:
    texts = _END_TEXTS | _GLM_ENDS if vocabulary.ids.keys() >= _GLM_ENDS else _END_TEXTS
    named = {token for token in map(vocabulary.named, _END_ROLES) if token is not None}
    return (_tokens(vocabulary, texts) | named) - message_marks(vocabulary)


def space_eaters(vocabulary: Vocabulary) -> tuple[frozenset[int], frozenset[int]]:
    """The tokens that swallow the white space on their left, and those on their right."""
    file, kind = vocabulary.file, vocabulary.kind
    left = _tokens(vocabulary, {"<mask>"} if kind == Kind.BYTE_BPE else set())
    right: set[int] = set()
    if kind == Kind.SENTENCEPIECE and file.get(Keys.General.ARCHITECTURE, str, "") == "phi3":
        added = vocabulary.of_type(TokenType.CONTROL, TokenType.USER_DEFINED)
        right = set(added.values()) - _tokens(vocabulary, {"<unk>", "<s>", "<|endoftext|>"})
    return (
        frozenset(file.get_list(keys.STRIPS_LEFT, int, list(left))),
        frozenset(file.get_list(keys.STRIPS_RIGHT, int, list(right))),
    )


def _tokens(vocabulary: Vocabulary, texts: set[str]) -> frozenset[int]:
    return frozenset(vocabulary.ids[text] for text in texts if text in vocabulary.ids)
