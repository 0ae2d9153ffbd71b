from pathlib import Path

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support.models import FIXTURE, TINY

from stretto.weights.model_file import ModelFile
from stretto.weights.tokenizer import Tokenizer

VECTORS = Path(__file__).parents[3] / "shared/public/vocab"
OURS = Tokenizer(ModelFile.open(TINY))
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
