"""The peers' n-gram drafters, and the corpus."""

import json
import random
from array import array

import pytest
from support.chat import vocabulary
from support.drafts import Drafters, accepted, reply_to

from stretto.core.errors import StrettoError

TEXT = random.Random(0).sample(range(100, 50_000), 200)


@pytest.mark.parametrize(
    ("spec", "match", "length"),
    [
        *((name, 12, 48) for name in ("ngram-simple", "ngram-map-k", "ngram-map-k4v")),
        ("ngram-mod", 24, 64),
        ("ngram-cache", 3, 8),
        ("suffix", 5, 13),
        ("ngram-simple:ngram_size_n=3,ngram_size_m=5", 3, 5),
        ("ngram-simple:ngram_size_n=500", 32, 48),
        ("ngram-mod:n_max=7,ngram_size_n=6", 6, 7),
        ("suffix:suffix_min_match_len=9", 9, 16),
    ],
)
def test_each_has_its_least_match_and_its_length(spec, match, length):
    assert Drafters().chain(spec, TEXT + TEXT[: match - 1]) == []
    assert Drafters().chain(spec, TEXT + TEXT[:match]) == TEXT[match : match + length]


def test_only_some_read_earlier_requests():
    drafters = Drafters()
    drafters.finish(reply_to(TEXT))
    reading = [name for name in list(drafters.all)[3:] if drafters.chain(name, TEXT[:30])]
    assert reading == ["ngram-mod", "ngram-cache", "suffix"]
    assert not any(drafters.chain(name, TEXT[:30], "another") for name in reading)


def test_a_draft_under_n_min_is_dropped_unless_it_only_lacks_room():
    drafters = Drafters()
    drafters.finish(reply_to(TEXT))
    assert drafters.chain("ngram-mod", TEXT[:160]) == []
    assert drafters.chain("ngram-mod:n_min=40", TEXT[:160]) == TEXT[160:]
    assert drafters.chain("ngram-mod", TEXT[:160], depth=5) == TEXT[160:165]


def test_hits_and_agreement():
    key, ending = TEXT[:12], TEXT[20:24]
    split = [1, *key, *ending, 2, 3, *key, *ending, 4, 5, *key]
    assert Drafters().chain("ngram-map-k4v", split) == ending
    assert Drafters().chain("ngram-map-k", split)[:5] == [*ending, 4]
    assert Drafters().chain("ngram-map-k:p_min=0.6", split) == ending
    assert Drafters().chain("ngram-map-k4v:ngram_min_hits=2", split) == ending
    assert Drafters().chain("ngram-map-k4v:ngram_min_hits=3", split) == []


POEM = "The heron stands in the weir all day,\nand the café by the weir is shut.\n"
CORPORA = {
    "plain.txt": POEM.encode(),
    "windows.txt": POEM.replace("\n", "\r\n").encode("utf-8-sig"),
    "wide.txt": POEM.encode("utf-16"),
    "texts.json": json.dumps(["Other.", POEM]).encode("utf-8-sig"),
    "chat.json": json.dumps([{"messages": [{"role": "user", "content": POEM}]}]).encode(),
    "lines.jsonl": f'{{"text": "Other."}}\r\n\r\n{json.dumps({"text": POEM})}'.encode(),
    "ids.bin": array("i", vocabulary().tokenizer.encode(POEM)).tobytes(),
}


@pytest.mark.parametrize("name", CORPORA)
def test_a_corpus_in_each_form_serves_everyone(name, tmp_path):
    (tmp_path / name).write_bytes(CORPORA[name])
    tokens = (tokenizer := vocabulary().tokenizer).encode(POEM)
    drafters = Drafters(tokenizer, corpus=str(tmp_path / name))
    assert drafters.chain("suffix", tokens[:10]) == tokens[10:26]
    tree = drafters.tree("lookup", reply_to(tokens[:10], None), floor=0)
    assert accepted(tree, tokens[10:]) == len(tokens) - 10


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"", "holds no text"),
        ("a.json", b'{"title": "x"}', "holds no text"),
        ("a.json", b"[", "not valid JSON"),
        ("a.txt", "café".encode("cp1252"), "neither Unicode text nor"),
        ("a.bin", array("i", [5, 0, 9000]).tobytes(), "ids of this model"),
        ("absent.txt", None, "cannot read"),
    ],
)
def test_a_bad_corpus_is_refused_by_name(name, content, cause, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(StrettoError, match=cause) as refusal:
        Drafters(vocabulary().tokenizer, corpus=str(tmp_path / name))
    assert name in str(refusal.value)
