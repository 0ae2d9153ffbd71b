"""Each kind of tokenizer, converted and read back, against its own tokenizer.json."""

import pytest
from support.tokenizers import (
    byte_bpe,
    converted,
    original,
    random_texts,
    save,
    sentencepiece,
    split,
    unigram,
    wordpiece,
)

from stretto.core.errors import ModelError
from stretto.weights.tokenizer import Tokenizer
from stretto.weights.tokenizer.pretokenizers import PRE_TOKENIZERS

# The patterns as the models publish them.
QWEN2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN35 = QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
CL100K = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN = O200K.replace("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "").replace("{1,3}", "")
DEEPSEEK_V3 = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?"
    "[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
)
DEEPSEEK_V2 = [cut.pattern for cut in PRE_TOKENIZERS["deepseek-llm"].cuts[:-1]]
DIGITS = {"type": "Digits", "individual_digits": True}
NFC = {"type": "NFC"}
MARK = {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}
LLAMA2 = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "\u2581"}, MARK]}
GEMMA = {"normalizer": MARK, "pre_tokenizer": split("", "MergedWithPrevious")}
GEMMA["pre_tokenizer"]["pattern"] = {"String": " "}


def metaspace(scheme, cuts=False):
    return {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": scheme, "split": cuts}


# What llama.cpp calls each, and how to make it.
KINDS = {
    "qwen2": ("qwen2", lambda: byte_bpe(split(QWEN2), normalizer=NFC)),
    "qwen2 without NFC": ("qwen2", lambda: byte_bpe(split(QWEN2))),
    "qwen3.5": ("qwen35", lambda: byte_bpe(split(QWEN35), normalizer=NFC)),
    "llama 3 and glm": ("llama-bpe", lambda: byte_bpe(split(CL100K), whole_words=True)),
    "phi-4 and granite 4": ("dbrx", lambda: byte_bpe(split(CL100K, "Removed", invert=True))),
    "granite 3": ("gpt-2", lambda: byte_bpe(use_regex=True)),
    "smollm": ("smollm", lambda: byte_bpe(DIGITS, use_regex=True)),
    "gpt-oss": ("gpt-4o", lambda: byte_bpe(split(O200K), whole_words=True)),
    "phi-4-mini": ("gpt-4o", lambda: byte_bpe(split(O200K, "Removed", invert=True))),
    "mistral 3": ("tekken", lambda: byte_bpe(split(TEKKEN), whole_words=True)),
    "deepseek-v2": ("deepseek-llm", lambda: byte_bpe(*map(split, DEEPSEEK_V2), DIGITS)),
    "deepseek-v3": ("deepseek-v3", lambda: byte_bpe(*map(split, DEEPSEEK_V3))),
    "laguna": (
        "laguna",
        lambda: byte_bpe(split(r"(?:\r?\n)+(?!\r?\n)", "MergedWithNext"), split(QWEN2)),
    ),
    "roberta": (
        "gpt-2",
        lambda: byte_bpe(
            added=("<s>", "</s>", "<mask>"),
            use_regex=True,
            single="<s> A </s>",
            pair="<s> A </s> </s> B </s>",
        ),
    ),
    "llama 2": ("llama", lambda: sentencepiece(normalizer=LLAMA2)),
    "phi-3": ("llama", lambda: sentencepiece({"<|user|>": {"rstrip": True}}, normalizer=LLAMA2)),
    "mistral": ("llama", lambda: sentencepiece(pre_tokenizer=metaspace("first"))),
    "cut at spaces": ("llama", lambda: sentencepiece(pre_tokenizer=metaspace("always", True))),
    "gemma 3": ("llama", lambda: sentencepiece({"\n\n": {"special": False}}, **GEMMA)),
    "gemma 4": ("gemma4", lambda: sentencepiece({"<|turn>": {}, "<|channel>": {}}, **GEMMA)),
    "xlm-roberta": ("t5", lambda: unigram({"type": "WhitespaceSplit"})),
    "unigram with all spaces": ("t5", unigram),
    "bert": ("bert", wordpiece),
    "cased bert": ("bert", lambda: wordpiece(lowercase=False)),
    "bert with accents": (
        "bert",
        lambda: wordpiece(strip_accents=False, handle_chinese_chars=False),
    ),
}


def load(tmp_path, content, **config):
    folder = save(tmp_path / "hf", content, **config)
    return converted(folder, tmp_path / "vocabulary.gguf", size=1400), original(folder)


@pytest.mark.parametrize("kind", KINDS)
def test_random_text_tokenizes_as_in_the_original(kind, tmp_path):
    name, make = KINDS[kind]
    file, theirs = load(tmp_path, make())
    assert name in (file.metadata["tokenizer.ggml.pre"], file.metadata["tokenizer.ggml.model"])
    ours = Tokenizer(file)
    for text in random_texts(400, [token.content for token in theirs.added_tokens.values()]):
        tokens = ours.encode(text)
        assert tokens == theirs.encode(text, add_special_tokens=False).ids, text
        if not any(map(ours.is_control, tokens[:1] + tokens[-1:])):
            assert ours.with_special(tokens) == theirs.encode(text).ids


@pytest.mark.parametrize("kind", KINDS)
def test_plain_text_gives_no_control_token_but_the_unknown(kind, tmp_path):
    file, _ = load(tmp_path, KINDS[kind][1]())
    tokenizer = Tokenizer(file)
    for text in random_texts(30, list(tokenizer.control_tokens) * 5):
        tokens = set(filter(tokenizer.is_control, tokenizer.encode(text, parse_control=False)))
        assert tokens <= {file.metadata.get("tokenizer.ggml.unknown_token_id")}


@pytest.mark.parametrize("kind", ["bert", "xlm-roberta", "roberta"])
@pytest.mark.parametrize("older_file", [False, True])
def test_a_pair_is_built_as_in_the_original(kind, older_file, tmp_path):
    file, theirs = load(tmp_path, KINDS[kind][1]())
    if older_file:
        del file.metadata["tokenizer.ggml.add_sep_token"]
    ours = Tokenizer(file)
    for texts in ("the 1", "then a b"), ("", "a"), ("a", ""):
        tokens, start = ours.pair(*map(ours.encode, texts))
        expected = theirs.encode(texts)
        assert tokens == expected.ids
        assert [int(index >= start) for index in range(len(tokens))] == expected.type_ids


def test_an_embedder_ends_with_the_token_of_its_template(tmp_path):
    added = "<|endoftext|>", "<|im_end|>"
    framing = {"single": "A <|endoftext|>", "pair": "A B <|endoftext|>"}
    file, theirs = load(
        tmp_path, byte_bpe(split(QWEN2), added=added, **framing), eos_token=added[1]
    )
    ours = Tokenizer(file)
    assert ours.with_special(ours.encode("the")) == theirs.encode("the").ids
    assert ours.end_tokens == set(map(theirs.token_to_id, added))


def test_named_chat_templates_are_kept(tmp_path):
    templates = [{"name": "default", "template": "one"}, {"name": "tool_use", "template": "two"}]
    file, _ = load(tmp_path, byte_bpe(use_regex=True), chat_template=templates)
    assert file.metadata["tokenizer.chat_template"] == "one"
    assert file.metadata["tokenizer.chat_template.tool_use"] == "two"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: byte_bpe(split("x+")), r"pre-tokenizer .*x\+"),
        (lambda: byte_bpe(split(QWEN2, "Removed")), "pre-tokenizer"),
        (
            lambda: byte_bpe(split(QWEN2), normalizer={"type": "Lowercase"}),
            "normalizer .*Lowercase",
        ),
        (lambda: sentencepiece(normalizer=MARK, pre_tokenizer=DIGITS), "pre-tokenizer .*Digits"),
        (lambda: wordpiece() | {"pre_tokenizer": {"type": "Whitespace"}}, "pre-tokenizer"),
        (lambda: {"model": 3}, "tokenizer.json cannot be loaded"),
    ],
)
def test_what_gguf_cannot_say_is_refused(make, cause, tmp_path):
    with pytest.raises(ModelError, match=cause):
        converted(save(tmp_path / "hf", make()), tmp_path / "vocabulary.gguf", size=1400)
