"""Text output: whole characters, and stop strings wherever the tokens cut them."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from stretto.engine.text import TextStream


def feed(data, cuts, stops):
    stream, shown = TextStream(stops), []
    for start, end in pairwise([0, *sorted(cut for cut in cuts if cut < len(data)), len(data)]):
        shown.append(stream.feed(data[start:end], last=end == len(data)))
        if stream.stopped_by:
            break
    return shown, stream.stopped_by


@given(st.text("ab🦉鯨"), st.sets(st.integers(1, 60)), st.text("ab🦉", min_size=1, max_size=3))
def test_text_ends_before_the_stop_string_however_it_is_cut(text, cuts, stop):
    shown, stopped_by = feed(text.encode(), cuts, [stop])
    assert "".join(shown) == text.partition(stop)[0]
    assert stopped_by == text.partition(stop)[1]


@given(st.binary(), st.sets(st.integers(1, 60)))
def test_any_bytes_give_valid_text(data, cuts):
    assert "".join(feed(data + b".", cuts, [])[0]) == (data + b".").decode(errors="replace")


def test_only_the_start_of_a_stop_string_is_held_back():
    assert feed(b"a<b<e<en!", range(1, 9), ["<end>"])[0] == [
        "a",
        "",
        "<b",
        "",
        "",
        "<e",
        "",
        "",
        "<en!",
    ]


def test_the_earliest_stop_string_wins():
    assert feed(b"one two three", [], ["three", "two", ""]) == (["one "], "two")


def test_a_character_that_the_limit_cuts_is_dropped():
    assert feed("a🦉".encode()[:-1], [], [])[0] == ["a"]
