"""Live text by repeated passes: what is sent early, which passes run, and where turns are cut."""

import queue
import threading

import numpy as np
import pytest
from support.live import NOTES, Listener, eventually, silence, sung

from stretto.core.errors import UnavailableError
from stretto.hearing.agreement import Agreement, continuing
from stretto.hearing.repeated import Repeated
from stretto.hearing.transcript import Delta, Done, Failed, Segment
from stretto.media.audio.spectrogram import RATE


@pytest.mark.parametrize(
    ("drafts", "deltas"),
    [
        (["I cream", "Ice cream is", "Ice cream is so", "Ice cream is so."], "||Ice cream| is so."),
        (["a b c", "a b c", "a b c"], "|a b| c"),
        (["a b c d", "a b c d", "A B c d e f", "a b b c d e f", "a c d e f"], "|a b c|| d e| f"),
        (["a b c", "a b c d", "", "a"], "|a b||"),
        (["今天天汽", "今天天气很", "今天天气很好。"], "|今天天|气很好。"),
    ],
)  # fmt: skip
def test_words_go_out_once_when_two_drafts_agree(drafts, deltas):
    agreement = Agreement()
    sent = [*map(agreement.agreed, drafts[:-1]), agreement.rest(drafts[-1])]
    assert "|".join(sent) == deltas


def test_words_that_were_sent_from_beyond_a_cut_are_not_sent_again():
    agreement = Agreement()
    assert [agreement.agreed("a b c d e") for _ in range(2)] == ["", "a b c d"]
    assert [agreement.rest("a b"), agreement.rest(" c d e f")] == ["", " e f"]


def test_only_scripts_with_spaces_get_one_between_pieces():
    assert [continuing(text) for text in ("and", "好", "")] == [" and", "好", ""]


class Turn(Repeated):
    def __init__(self):
        self.model, self.events = Listener(), queue.SimpleQueue()
        super().__init__(self.model.transcribe, self.events.put)

    def await_pass(self, seconds):
        eventually(lambda: self.model.passes and self.model.passes[-1][0] == seconds)
        return self.model.passes[-1][1]

    def outcome(self):
        events = [self.events.get(timeout=60)]
        while not isinstance(events[-1], Done | Failed):
            events.append(self.events.get(timeout=60))
        texts = ("".join(e.text for e in events if type(e) is kind) for kind in (Delta, Segment))
        return *texts, events[-1]


@pytest.fixture
def turn():
    yield (turn := Turn())
    turn.cancel()


def test_partial_text_comes_before_the_end_and_never_a_cut_word(turn):
    sound = sung("do re mi fa so la ti " * 3)
    turn.hear(sound[: int(1.3 * RATE)])
    turn.await_pass(1.3)
    turn.hear(sound[int(1.3 * RATE) : int(9.8 * RATE)])
    assert turn.events.get(timeout=60) == Delta("do re")
    turn.hear(sound[int(9.8 * RATE) :])
    turn.end()
    deltas, text, done = turn.outcome()
    assert f"do re{deltas}" == text == " ".join(NOTES * 3)
    assert (done.language, done.seconds) == ("en", 10.5)


def test_a_pause_cancels_the_partial_pass_and_its_own_pass_is_the_final_one(turn):
    turn.model.gate.clear()
    turn.hear(sung("do re"))
    partial = turn.await_pass(1)
    turn.hear(sung("mi"))
    turn.pause()
    early = turn.await_pass(1.5)
    turn.hear(silence(2))
    turn.end()
    assert partial.is_set and not early.is_set
    turn.model.gate.set()
    assert turn.outcome() == ("do re mi", "do re mi", Done("en", 3.5, 1, 1))
    assert len(turn.model.passes) == 2


def test_speech_after_a_pause_is_not_lost(turn):
    turn.hear(sung("do"))
    turn.pause()
    turn.await_pass(0.5)
    turn.resume()
    turn.hear(sung("re"))
    turn.end()
    assert turn.outcome()[:2] == ("do re", "do re")


@pytest.mark.parametrize("pause_every", [0, 7, 55])
def test_a_long_turn_loses_and_doubles_no_word(turn, pause_every):
    words = np.random.default_rng(pause_every).choice(NOTES, 180)
    for index, word in enumerate(words, 1):
        turn.hear(sung(word))
        if pause_every and index % pause_every == 0:
            turn.pause()
            turn.hear(silence(3))
            turn.resume()
    turn.end()
    deltas, text, _ = turn.outcome()
    assert deltas == text == " ".join(words)
    assert max(seconds for seconds, _ in turn.model.passes) <= 28


def test_a_turn_may_end_in_a_pause_that_a_cut_falls_into(turn):
    turn.hear(sung("do re " * 25))
    turn.pause()
    turn.hear(silence(8))
    turn.end()
    deltas, text, done = turn.outcome()
    assert deltas == text == ("do re " * 25).strip()
    assert done.seconds == 33


@pytest.mark.parametrize("release", ["model", "cancel", "failure"])
def test_a_sender_waits_while_the_model_is_behind(turn, release):
    turn.model.gate.clear()
    taken = []
    sender = threading.Thread(
        target=lambda: taken.extend(turn.hear(sung("do re")) for _ in range(99))
    )
    sender.start()
    eventually(lambda: len(taken) == 38)
    sender.join(0.1)
    assert len(taken) == 38
    turn.model.failure = UnavailableError("closed") if release == "failure" else None
    turn.cancel() if release == "cancel" else turn.model.gate.set()
    sender.join(60)
    assert len(taken) == 99
    if release == "failure":
        assert turn.outcome()[-1] == Failed(turn.model.failure)
    if release == "cancel":
        assert all(stop.is_set for _, stop in turn.model.passes)
