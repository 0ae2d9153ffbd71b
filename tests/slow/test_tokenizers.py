"""Real tokenizers, converted and read back, against their own tokenizer.json."""

import json

import pytest
from support.tokenizers import converted, original, random_texts

from stretto.weights import hub
from stretto.weights.tokenizer import Tokenizer

pytestmark = pytest.mark.slow

ENCODERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "google-bert/bert-base-cased",
    "FacebookAI/xlm-roberta-base",
    "FacebookAI/roberta-base",
]
DECODERS = ["ibm-granite/granite-3.1-1b-a400m-instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"]
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]


@pytest.mark.parametrize("repository", ENCODERS + DECODERS)
def test_random_text_tokenizes_as_in_the_original(repository, tmp_path):
    names = [name for name in hub.list_files(repository) if name in FILES]
    folder = hub.download(repository, names)[0].parent
    size = json.loads((folder / "config.json").read_text())["vocab_size"]
    ours, theirs = Tokenizer(converted(folder, tmp_path / "model.gguf", size)), original(folder)
    added = [token.content for token in theirs.added_tokens.values()]
    for text in random_texts(5000, added[:6]):
        assert ours.encode(text) == theirs.encode(text, add_special_tokens=False).ids, text

    texts = "Where is Zürich?", "In der Schweiz."
    query, document = map(ours.encode, texts)
    assert ours.with_special(query) == theirs.encode(texts[0]).ids
    if repository in ENCODERS:
        expected = theirs.encode(texts)
        assert ours.pair(query, document) == (expected.ids, expected.type_ids.count(0))
