import random
import re
import time
from pathlib import Path

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support.models import FIXTURE, TINY
from support.tokenizers import charsmap, random_texts

from stretto.core.errors import ModelError
from stretto.weights.model_file import ModelFile
from stretto.weights.tokenizer import Tokenizer, any_of
from stretto.weights.tokenizer.pretokenizers import PRE_TOKENIZERS

VECTORS = Path(__file__).parents[3] / "shared/public/vocab"
FILE = ModelFile.open(TINY)
OURS = Tokenizer(FILE)
ORIGINAL = tokenizers.Tokenizer.from_file(str(FIXTURE / "hf/tokenizer.json")).compile()

pieces = st.sampled_from(["<|im_end|>", "<think>", " the", "  ", "\n", "'S", "123", "<|im_"])
texts = st.lists(st.text() | pieces).map("".join)


@given(texts)
def test_tokens_are_those_of_the_original_tokenizer(text):
    assert OURS.encode(text) == ORIGINAL.encode(text).ids


@given(texts, st.booleans())
def test_text_survives_a_round_trip(text, parse_control):
    tokens = OURS.encode(text, parse_control=parse_control)
    assert OURS.decode(tokens) == text
    assert parse_control or not any(map(OURS.is_control, tokens))


def test_every_end_of_turn_token_ends_a_reply():
    assert {OURS.decode([token]) for token in OURS.end_tokens} == {"<|im_end|>", "<|endoftext|>"}


@pytest.mark.skipif(not VECTORS.exists(), reason="needs llama.cpp's tokenizer test vectors")
@pytest.mark.parametrize(
    "name", ["gpt-2", "starcoder", "deepseek-coder", "llama-spm", "phi-3", "bert-bge"]
)
def test_vectors_of_llama_cpp(name):
    path = VECTORS / f"ggml-vocab-{name}.gguf"
    tokenizer = Tokenizer(ModelFile.open(path))
    inputs = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [
        list(map(int, line.split())) for line in Path(f"{path}.out").read_text().splitlines()
    ]
    assert [tokenizer.encode(text, parse_control=False) for text in inputs] == expected


def from_keys(keys, architecture="llama"):
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items() if value is not None}
    metadata["general.architecture"] = architecture
    return Tokenizer(ModelFile(Path("model.gguf"), metadata, {}))


# Vocabularies as llama.cpp's converter writes them, with only the keys that old files have.
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
PIECES = ["▁a", "ab", "▁ab", "▁▁", "▁▁▁", "▁", "a", "b"]
SENTENCEPIECE = {
    "model": "llama",
    "tokens": ["<unk>", "<s>", "</s>", "<|user|>", *BYTES, *PIECES],
    "token_type": [2, 3, 3, 3] + [6] * 256 + [1] * 8,
    "scores": [0.0] * 260 + [-2.0, -1.0, -3.0, -9.0, -9.0, -10.0, -10.0, -10.0],
}
UNIGRAM = {
    "model": "t5",
    "tokens": ["<pad>", "</s>", "<unk>", *PIECES],
    "token_type": [3, 3, 2] + [1] * 8,
    "scores": [-1.0] * 11,
    "remove_extra_whitespaces": True,
    "precompiled_charsmap": list(charsmap({"é": "a", "x": "éb"})),
}
WORDPIECE = {
    "model": "bert",
    "tokens": ["[UNK]", "[CLS]", "[SEP]", "▁the", "▁a", "a", "b"],
    "token_type": [3, 3, 3, 1, 1, 1, 1],
    "unknown_token_id": 0,
    "cls_token_id": 1,
    "seperator_token_id": 2,
}
BYTE_BPE = {
    key: FILE.metadata[f"tokenizer.ggml.{key}"] for key in ("tokens", "token_type", "merges")
}
BYTE_BPE |= {"model": "gpt2", "pre": "qwen2"}


def with_tokens(keys, texts, kind=3):
    return keys | {
        "tokens": [*keys["tokens"], *texts],
        "token_type": keys["token_type"] + [kind] * len(texts),
    }


def spelled(keys, text, architecture="llama", **options):
    return [keys["tokens"][t] for t in from_keys(keys, architecture).encode(text, **options)]


def test_sentencepiece_merges_by_score_and_falls_back_on_bytes():
    assert spelled(SENTENCEPIECE, "ab aé") == ["▁ab", "▁a", "<0xC3>", "<0xA9>"]
    assert spelled(SENTENCEPIECE, "b     ") == ["▁", "b", "▁▁▁", "▁▁"]
    assert spelled(SENTENCEPIECE, "a<s>a") == ["▁a", "<s>", "▁a"]
    assert spelled(SENTENCEPIECE | {"add_space_prefix": False}, "a<s>a") == ["a", "<s>", "a"]


def test_sentencepiece_text_survives_a_round_trip():
    tokenizer = from_keys(SENTENCEPIECE)
    for text in random_texts(100):
        assert tokenizer.decode(tokenizer.encode(text)) == text.replace("▁", " ")
    tokens = tokenizer.encode("a")
    assert tokenizer.piece(tokens[0]) == b" a"
    assert tokenizer.decode(tokens, keep_prefix=True) == " a"
    assert tokenizer.decode(tokenizer.with_bos(tokens)) == "<s> a"


def test_the_control_tokens_of_phi3_swallow_the_spaces_after_them():
    text = "<|user|>\n a<s>\n"
    assert spelled(SENTENCEPIECE, text, "phi3") == ["<|user|>", "▁a", "<s>", "▁", "<0x0A>"]
    assert spelled(SENTENCEPIECE, text)[:3] == ["<|user|>", "▁", "<0x0A>"]


def test_revealed_text_stays_text():
    tokens = spelled(SENTENCEPIECE, "<s>?", reveal=lambda text: text.replace("?", "<s>"))
    assert tokens == ["<s>", "▁", "<0x3C>", "<0x73>", "<0x3E>"]


def test_no_merge_makes_a_control_token():
    keys = with_tokens(SENTENCEPIECE, ["bb"]) | {"model": "gemma4", "merges": ["b b"]}
    assert spelled(keys, "bb", parse_control=False) == ["b", "b"]


def test_an_old_bert_file_is_cased_if_its_vocabulary_is():
    assert spelled(WORDPIECE, "The Áb") == ["▁the", "▁a", "b"]
    assert spelled(with_tokens(WORDPIECE, ["▁The"], 1), "The Áb") == ["▁The", "[UNK]"]


def test_an_old_qwen_file_composes_characters():
    qwen = from_keys(with_tokens(BYTE_BPE, [f"[PAD{n}]" for n in range(151_000)], 5))
    assert qwen.encode("e\u0301") == OURS.encode("é") != OURS.encode("e\u0301")


@pytest.mark.parametrize(
    ("keys", "vocab_type", "opening", "closing"),
    [
        (SENTENCEPIECE, 1, [1], []),
        (BYTE_BPE, 2, [], []),
        (WORDPIECE, 3, [1], [2]),
        (UNIGRAM, 4, [], [1]),
    ],
)
def test_special_tokens_are_added_once(keys, vocab_type, opening, closing):
    tokenizer = from_keys(keys)
    assert tokenizer.vocab_type == vocab_type
    for tokens in [], [5]:
        framed = tokenizer.with_special(tokens)
        assert framed == tokenizer.with_special(framed) == opening + tokens + closing


@pytest.mark.parametrize(
    ("ends", "others", "shown"),
    [
        ("<|return|> <|call|>", "<|end|> <|channel|> <|reserved|>", "<|end|><|channel|>"),
        ("<|end|>", "<|user|> <|assistant|>", ""),
        ("<eos> <turn|> <|tool_response>", "<|turn> </s>", ""),
        ("<|user|> <|observation|>", "<|assistant|>", ""),
        ("<\uff5cend▁of▁sentence\uff5c>", "<\uff5cUser\uff5c>", ""),
        ("</assistant>", "<assistant>", ""),
        ("<|end_of_text|>", "<|end_of_role|>", ""),
    ],
    ids=["gpt-oss", "phi-3", "gemma 4", "glm", "deepseek", "laguna", "granite"],
)
def test_the_end_of_a_reply_in_each_family(ends, others, shown):
    tokenizer = from_keys(with_tokens(BYTE_BPE, f"{ends} {others}".split()))
    added = range(len(OURS), len(tokenizer))
    assert [tokenizer.decode([t]) for t in added if t in tokenizer.end_tokens] == ends.split()
    assert all(map(tokenizer.is_control, added))
    assert b"".join(map(tokenizer.reply_piece, added)).decode() == shown


@given(st.lists(st.text("ab|", min_size=1, max_size=20), max_size=60), st.text("ab|c"))
def test_any_of_finds_the_longest(options, text):
    flat = "|".join(map(re.escape, sorted(options, key=len, reverse=True))) or "(?!)"
    assert any_of(options).split(text) == re.split(f"({flat})", text)


def test_any_of_takes_texts_that_nest_deeply():
    assert any_of("a" * n for n in range(1, 300)).findall("a" * 300) == ["a" * 299, "a"]


RULES = {rule.cuts: name for name, rule in PRE_TOKENIZERS.items()}.values()


@pytest.mark.parametrize(
    "keys",
    [SENTENCEPIECE, UNIGRAM, WORDPIECE, *(BYTE_BPE | {"pre": name} for name in RULES)],
    ids=lambda keys: keys.get("pre", keys["model"]),
)
def test_long_runs_take_no_quadratic_time(keys):
    tokenizer = from_keys(keys)
    for unit in "a", "A", " ", "\n", "1", "<", "\u0301":
        start = time.process_time()
        assert tokenizer.encode(unit * 50_000 + "!")
        assert time.process_time() - start < 2, unit


def test_a_million_spaces_are_encoded():
    tokenizer, text = from_keys(BYTE_BPE | {"pre": "qwen35"}), " " * 1_200_000 + "!"
    assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.parametrize(
    ("keys", "change", "cause"),
    [
        (BYTE_BPE, {"model": "rwkv"}, "kind 'rwkv'"),
        (BYTE_BPE, {"pre": "novel"}, "pre-tokenizer 'novel'"),
        (BYTE_BPE, {"pre": None}, "pre-tokenizer 'default'"),
        (BYTE_BPE, {"merges": None}, "merges is missing"),
        (BYTE_BPE, {"merges": ["", "a"]}, "vocabulary is broken"),
        (BYTE_BPE, {"tokens": [1, 2]}, "tokens is of the wrong type"),
        (BYTE_BPE, {"token_type": [1]}, "differ in number"),
        (BYTE_BPE, {"token_type": [9] * 512}, "unknown type 9"),
        (BYTE_BPE, {"token_type": [6] * 512}, "names no byte"),
        (BYTE_BPE, {"tokens": [""] * 512}, "0 characters"),
        (BYTE_BPE, {"eos_token_id": 512}, "eos_token_id is 512"),
        (BYTE_BPE, {"add_bos_token": "yes"}, "add_bos_token is of the wrong type"),
        (with_tokens(BYTE_BPE, ["a" * 10**6]), {}, "1000000 characters"),
        (with_tokens(SENTENCEPIECE, ["a" * 600], 1), {"scores": [0.0] * 269}, "more than 512"),
        (SENTENCEPIECE, {"scores": [0.0]}, "lacks a score"),
        (UNIGRAM, {"scores": [float("nan")] * 11}, "lacks a score"),
        (UNIGRAM, {"unknown_token_id": 11}, "unknown_token_id is 11"),
        (UNIGRAM, {"precompiled_charsmap": [0, 0, 0, 0]}, "charsmap is broken"),
        (UNIGRAM, {"precompiled_charsmap": "text"}, "charsmap is of the wrong type"),
        (WORDPIECE, {"unknown_token_id": None}, "unknown_token_id is missing"),
    ],
)
def test_corrupt_metadata_is_named(keys, change, cause):
    with pytest.raises(ModelError, match=cause):
        from_keys(keys | change)


def test_a_damaged_charsmap_is_refused_or_harmless():
    rng, sound = random.Random(0), UNIGRAM["precompiled_charsmap"]
    used = [place for place, byte in enumerate(sound) if byte]
    refused = 0
    for _ in range(300):
        damaged = list(sound)
        damaged[min(rng.choice(used) + rng.randrange(3), len(sound) - 1)] = rng.randrange(256)
        try:
            from_keys(UNIGRAM | {"precompiled_charsmap": damaged}).encode("aéx\x7f中")
        except ModelError:
            refused += 1
    assert 0 < refused < 300
