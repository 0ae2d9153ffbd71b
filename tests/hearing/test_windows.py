"""Long sound, cut into windows: with the seeded Whisper, and with one that hears perfectly."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import whisper
from support.engines import running
from support.seeded import seeded_speech
from support.whisper import END, FIRST_TIME, ROWS, expected

from stretto import hearing
from stretto.core.settings import RopeSettings
from stretto.core.stop import Stop, StoppedError
from stretto.hearing.formats import cue
from stretto.hearing.transcript import Done, Segment, Task
from stretto.hearing.whisper import reader
from stretto.hearing.whisper.reader import Reader
from stretto.hearing.whisper.stretches import Stretch, settle, stretches_of, without_overlap
from stretto.media.audio.spectrogram import RATE, padded_spectrogram

LONG = seeded_speech(17, seed=1)


@pytest.fixture(scope="module")
def service():
    with running(whisper.converted(), context=0, parallel=3) as loaded:
        yield loaded


def heard(service, *blocks, **task):
    return list(hearing.transcribe(service, blocks, Task(**task), Stop()))


def segments(events):
    return [event for event in events if isinstance(event, Segment)]


@pytest.mark.parametrize("name", ["timed", "untimed"])
def test_the_greedy_tokens_are_those_of_transformers(service, name, monkeypatch):
    monkeypatch.setattr(reader, "_RETRIES", ())  # random weights write in circles
    frames, is_timed = padded_spectrogram(80, seeded_speech(4), 2 * ROWS), name == "timed"
    reading = Reader(service, Task("fr"), Stop()).read(frames, 5 * RATE, is_timed=is_timed)
    wanted = expected()[name][3 if is_timed else 4 :].tolist()
    assert END not in wanted
    decode = service.model.tokenizer.decode
    assert reading.stretches == stretches_of(wanted, FIRST_TIME, 5 * RATE, decode)


def test_the_language_is_detected_without_reading_the_window_twice(service, monkeypatch):
    monkeypatch.setattr(reader, "_RETRIES", ())
    totals = service.engine.status.totals
    before = totals.encoded_tiles, totals.cached_tokens
    events = heard(service, seeded_speech(3, seed=7))
    assert (totals.encoded_tiles - before[0], totals.cached_tokens - before[1]) == (1, ROWS + 1)
    assert events == heard(service, seeded_speech(3, seed=7), language=events[-1].language)


def test_text_that_runs_in_circles_is_tried_again_warmer(service):
    frames = padded_spectrogram(80, seeded_speech(4), 2 * ROWS)
    reading = Reader(service, Task("fr"), Stop()).read(frames, 5 * RATE, is_timed=False)
    assert reading.temperature > 0
    assert reading.compression < 2.4


def test_neither_blocks_nor_company_change_the_transcript(service):
    alone = heard(service, LONG)
    assert all(a.end <= b.start for a, b in pairwise(segments(alone)))
    assert segments(alone)[-1].seek > 1000
    assert alone[-1].seconds == 17
    blocks = np.split(LONG, [1, 80_000, 80_001, 200_000])
    with ThreadPoolExecutor(4) as pool:
        together = pool.map(lambda tenant: heard(service, *blocks, tenant=tenant), "abcd")
        assert list(together) == [alone] * 4


def test_memory_stays_within_the_windows_under_way(service):
    heard(service, seeded_speech(100, seed=2))
    assert service.model.capacity.pages < 60
    assert service.model.settings.cache_disk == 0


def test_silence_never_reaches_the_model(service):
    assert heard(service, np.zeros(23 * RATE, np.float32)) == [Done("", 23, 0, 0)]
    assert heard(service, LONG[:100]) == [Done("", 100 / RATE, 0, 0)]


def test_times_count_the_silence_that_was_skipped(service):
    events = heard(service, np.zeros(60 * RATE, np.float32), LONG[: 3 * RATE], is_timed=True)
    assert 58 <= segments(events)[0].start <= 61


def test_a_prompt_is_text_and_only_its_end_counts(service):
    def run(prompt):
        return heard(service, LONG[: 3 * RATE], prompt=prompt)

    assert run("<|translate|>")[-1].input_tokens > run("")[-1].input_tokens + 5
    assert run("x " * 10**6 + "the end " * 30) == run("the end " * 30) != run("")


def test_stopping_frees_the_engine(service):
    events = hearing.transcribe(service, [LONG], Task(), stop := Stop())
    next(events)
    stop.set()
    with pytest.raises(StoppedError):
        list(events)
    assert service.engine.load == (0, 0)


def spelled(tokens):
    return "".join(f" w{token}{'.' * (token % 3 == 0)}" for token in tokens)


def test_a_cut_falls_after_a_clause_if_one_is_near():
    def cut(*texts):
        parts = [Stretch(n * 7 * RATE, (n + 1) * 7 * RATE, (), t) for n, t in enumerate(texts)]
        return settle(parts, True, np.arange(0, 30 * RATE, 1600), 30 * RATE, False)[1] // RATE

    assert cut("One.", "Two.", 'He said "three."', "four and") == 21
    assert cut("One.", "two", "three", "four and") == 28


@pytest.mark.parametrize(
    ("before", "after", "left"),
    [
        (" sounds and", " And files", " files"),
        (" now, if you", " If you like", " like"),
        (" Press one.", " One moment", " One moment"),
        (" sounds and", " files and", " files and"),
    ],
)
def test_words_that_both_windows_heard_count_once(before, after, left):
    assert without_overlap(Stretch(0, 1, (), before), Stretch(0, 1, (), after)).text == left


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 100), st.integers(10, 600)), min_size=1, max_size=40))
def test_no_phrase_is_lost_or_doubled_at_an_edge(phrases):
    """Each is a pause and a length, in ticks of 20 ms. One that is cut off is misheard."""
    times, window, tick, wrong = np.cumsum(phrases).reshape(-1, 2), 1500, 320, 99
    at, kept = 0, []
    while (length := min(window, times[-1, 1] - at)) > 0:
        tokens, sounds = [], []
        for number, (start, end) in enumerate(times - at):
            if end > 0 and start < length:
                is_whole, own = start >= 0 and end <= length, (max(start, 0), min(end, length))
                tokens += [100 + own[0], number if is_whole else wrong, 100 + own[1]]
                sounds += range(*own, 5)
        found = stretches_of(tokens, 100, length * tick, spelled)
        is_last = at + window >= times[-1, 1]
        settled, used = settle(found, False, np.array(sounds) * tick, length * tick, is_last)
        at, kept = at + used // tick, kept + [each.tokens for each in settled]
    assert kept == [(number,) for number in range(len(phrases))]


def test_text_cannot_break_a_subtitle():
    segment = Segment(3599.9996, 3725.5, " a --> b\n\n<i> & c")
    assert cue(segment, 7, "srt") == "7\n01:00:00,000 --> 01:02:05,500\na -- > b <i> & c\n\n"
    assert cue(segment, 7, "vtt") == (
        "01:00:00.000 --> 01:02:05.500\na --&gt; b &lt;i&gt; &amp; c\n\n"
    )


def test_flags_that_do_not_apply_get_one_notice_each(caplog):
    with running(whisper.converted(), context=99, rope=RopeSettings(base=5)):
        assert [caplog.text.count(each) for each in ("-c is ignored", "RoPE flags")] == [1, 1]
