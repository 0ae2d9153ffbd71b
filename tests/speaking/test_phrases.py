import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.speech import SOPRANO

from stretto.speaking.english import spelled_out
from stretto.speaking.phrases import phrase_length, sentences
from stretto.speaking.soprano import prompts


@pytest.mark.parametrize(
    "parts",
    [
        ["Dr. J. Smith came, e.g. By bus. ", 'He said "Go!" ', "Is 3.5 enough? ", "No"],
        ["Steps:\n", "1. Open it\n", "2. Read what is\nwrapped."],
        ["你好。", "再见\uff01", "ok"],
        ["Wait... what? ", "Yes."],
    ],
)
def test_sentences(parts):
    assert list(sentences("".join(parts))) == [" ".join(part.split()) for part in parts]


def test_the_marks_of_markdown_are_not_read_out():
    text = "## Plan\r\n* **Go now.** It is *very* ***late***.\n* C# has 2 * 3 * 4, 2*3*4 and *.txt"
    said = ["Plan", "Go now.", "It is very late.", "C# has 2 * 3 * 4, 2*3*4 and *.txt"]
    assert list(sentences(text)) == said


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        ("It fits, all of it.", ""),
        ("When it rains, as now, ", "we stay at home and read."),
        ("There is no comma in all of ", "this rather long sentence at all."),
        ("No word is left to ", "stand all alone."),
        ("x" * 30, "x" * 40),
    ],
)
def test_a_phrase_ends_at_the_best_place_that_fits(first, rest):
    text = first + rest
    assert text[: phrase_length(text, 30)] == first


@given(st.text(), st.integers(1, 40))
def test_any_text_is_cut_into_phrases_that_fit(text, most):
    assert min(len(text), 1) <= phrase_length(text, most) <= most


@pytest.mark.parametrize(
    ("written", "said"),
    [
        *json.loads(SOPRANO.with_name("spelled.json").read_text()).items(),  # by the makers
        ("[STOP] at -5\xb0 (or 10-20) in the 1990s", "stop, at minus five degrees, or ten to "
         "twenty, in the nineteen nineties."),
        ("Agent 007 has $3.5 million", "agent zero zero seven has three point five million "
         "dollars."),
        ("...", ""),
    ],
)  # fmt: skip
def test_english_is_spelled_out(written, said):
    assert spelled_out(written) == said


@given(st.text() | st.text("0123456789$:.,-stnd "))
def test_soprano_reads_only_letters_and_stops(text):
    assert set("".join(prompts(text))) <= set("abcdefghijklmnopqrstuvwxyz '.,!?-")


def test_soprano_gets_neither_short_nor_long_prompts():
    long = "this sentence is long enough to stand alone."
    assert list(prompts(f"Hi. T{long[1:]} Yes. T{long[1:]}")) == [f"hi. {long} yes.", long]
    cut = list(prompts("9" * 4096))
    assert max(map(len, cut)) <= 300
    assert " ".join(cut) == " ".join(["nine"] * 4096) + "."
