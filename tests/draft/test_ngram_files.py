"""llama.cpp's n-gram cache files."""

import struct
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.chat import vocabulary
from support.drafts import Drafters, accepted, reply_to
from support.models import FIXTURE, TINY
from support.server import run_stretto

from stretto.draft.ngrams.counts import Counts
from stretto.draft.ngrams.file import NgramFileError, read_counts, write_counts

THEIRS, CORPUS = (FIXTURE.parent / "ngrams" / name for name in ("llama_cpp.bin", "corpus.txt"))


def records(path):
    """Reads the format in the plainest way."""
    numbers = [number for (number,) in struct.iter_unpack("<i", path.read_bytes())]
    found, grams = Counter(), set()
    while numbers:
        *gram, size = numbers[:5]
        assert tuple(gram) not in grams  # llama.cpp would keep only the first
        grams.add(tuple(gram))
        for at in range(5, 5 + 2 * size, 2):
            found[*(token for token in gram if token != -1), numbers[at]] += numbers[at + 1]
        del numbers[: 5 + 2 * size]
    return found


def counted(tokens, orders=(1, 2, 3, 4)):
    return Counter(tuple(tokens[at : at + n + 1]) for n in orders for at in range(len(tokens) - n))


def packed(*numbers):
    return struct.pack(f"<{len(numbers)}i", *numbers)


def test_the_command_counts_as_llama_cpp_does(tmp_path):
    (tmp_path / "text").write_text(CORPUS.read_text().removesuffix("\n"))  # as its -f does
    result = run_stretto("ngrams", "-m", TINY, "text", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert records(tmp_path / "text.ngrams") == records(THEIRS)


def test_the_command_does_not_overwrite_its_corpus(tmp_path):
    (tmp_path / "text").write_text("Mine.")
    result = run_stretto("ngrams", "-m", TINY, "text", "--outfile", "./text", cwd=tmp_path)
    assert "is an input" in result.stderr and (tmp_path / "text").read_text() == "Mine."


def test_llama_cpps_file_survives_reading_and_writing(tmp_path):
    write_counts(tmp_path / "copy", read_counts(THEIRS, 512))
    assert (tmp_path / "copy").read_bytes() == THEIRS.read_bytes()


def test_llama_cpps_file_gives_drafts():
    tokenizer = vocabulary().tokenizer
    drafters = Drafters(tokenizer, static_ngrams=str(THEIRS))
    *_, first, second, third, fourth = tokenizer.encode("and the ferry")
    assert drafters.chain("ngram-cache", [first, second])[:2] == [third, fourth]
    assert accepted(drafters.tree("ngram-files", reply_to([first, second])), [third, fourth]) == 2


@given(st.lists(st.integers(0, 3), max_size=60))
def test_counts_are_exact(tmp_path, tokens):
    write_counts(tmp_path / "file", Counts.of([*tokens, -1, *tokens], (1, 2, 3, 4)))
    assert records(tmp_path / "file") == counted(tokens) + counted(tokens)


def test_the_dynamic_file_adds_up_the_sessions_without_keys(tmp_path):
    path, first, second = tmp_path / "file", [1, 2, 3, 4, 5, 6] * 2, [3, 4, 7, 8]
    both = [Drafters(dynamic_ngrams=str(path)) for _ in range(2)]
    for drafters, text in zip(both, (first, second), strict=True):
        for tenant, tokens in ("", text), ("key", [20, 21, 22]), (None, [30, 31, 32]):
            drafters.finish(reply_to(tokens, tenant))
        drafters.close()
        drafters.close()
    assert records(path) == counted(first) + counted(second)
    assert [each.name for each in tmp_path.iterdir()] == ["file"]
    assert Drafters(dynamic_ngrams=str(path)).chain("ngram-cache", [1, 2]) == [3, 4, 5, 6]


def test_counts_saturate_and_the_rarest_go_first():
    counts = Counts.of([1, 2, 1, 2, 3], [1])
    large = counts._replace(counts=counts.counts * (2**30 - 1))
    kept = Counts.merged([large, large]).commonest(1)
    assert (kept.tokens.tolist(), kept.counts.tolist()) == ([2], [2**31 - 1])


GOOD = packed(1, 2, -1, -1, 1, 3, 1)
DAMAGED = {
    "cut short": GOOD + GOOD[:-4],
    "cut short, or": GOOD[:-1],
    "byte 28": GOOD + packed(1, 2, -1, -1, 0, 3, 1),
    "byte 0": packed(1, 2, -1, -1, 2**31 - 1, 3, 1),
    "out of range": packed(1, 2, -1, -1, 1, 3, 0),
    "a token or": packed(1, -1, 2, -1, 1, 3, 1),
    "for another model": packed(1, 2, -1, -1, 1, 50_000, 1),
    "another kind": b"These are my notes, not n-grams.",
}


@pytest.mark.parametrize("role", ["static_ngrams", "dynamic_ngrams"])
@pytest.mark.parametrize("cause", DAMAGED)
def test_a_damaged_file_is_reported_and_left_untouched(cause, role, tmp_path, caplog):
    (path := tmp_path / "file").write_bytes(DAMAGED[cause])
    drafters = Drafters(**{role: str(path)})
    assert drafters.tree("ngram-files", reply_to([1, 2])) == []
    drafters.finish(reply_to(range(20)))
    drafters.close()
    (message,) = caplog.messages
    assert str(path) in message and cause in message
    assert path.read_bytes() == DAMAGED[cause]


def test_a_file_that_is_damaged_while_the_server_runs_is_left_too(tmp_path, caplog):
    drafters = Drafters(dynamic_ngrams=str(path := tmp_path / "file"))
    drafters.finish(reply_to(range(20)))
    path.write_bytes(b"notes")
    drafters.close()
    assert path.read_bytes() == b"notes" and str(path) in caplog.text


@given(st.lists(st.integers(-2, 3), max_size=30))
def test_any_file_is_read_or_refused(tmp_path, numbers):
    (path := tmp_path / "file").write_bytes(GOOD + packed(*numbers))
    try:
        read_counts(path, 4)
    except NgramFileError:
        return
    Drafters(static_ngrams=str(path)).tree("ngram-files", reply_to([1, 2]))
