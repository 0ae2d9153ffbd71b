"""Real whisper-base on recorded speech, live, through OpenAI's client."""

import base64
import re

import numpy as np
import pytest
from support.live import SENTENCES, TEXT, pcm, recorded, silence
from support.server import serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    with serving("-hf", "openai/whisper-base") as server:
        yield server


@pytest.fixture
def live(server):
    options = {"websocket_connection_options": {"proxy": None}}
    with server.openai.realtime.connect(model="whisper-1", **options) as connection:
        yield connection


def send(live, sound):
    data = pcm(sound)
    for start in range(0, len(data), 4800):
        live.input_audio_buffer.append(audio=base64.b64encode(data[start : start + 4800]).decode())


def next_text(live, kind):
    for event in live:
        assert event.type not in ("error", f"{TEXT}failed"), event
        if event.type == TEXT + kind:
            return event.delta if kind == "delta" else event.transcript
    raise AssertionError("the session was closed")


def words(text):
    return re.findall("[a-z]+", text.lower())


def edits(heard, said):
    row = list(range(len(said) + 1))
    for count, word in enumerate(heard, 1):
        above, row = row, [count]
        for at, right in enumerate(said):
            row.append(min(above[at] + (word != right), above[at + 1] + 1, row[at] + 1))
    return row[-1]


def test_each_sentence_in_noise_is_a_turn(live):
    sound = np.concatenate([part for name in SENTENCES for part in (recorded(name), silence(1))])
    send(live, sound + np.random.default_rng(0).normal(0, 0.002, len(sound)).astype("f"))
    for sentence in SENTENCES.values():
        assert edits(words(heard := next_text(live, "completed")), words(sentence)) <= 2, heard


def test_a_turn_beyond_one_window_gives_text_before_its_end(live):
    given = {"turn_detection": None, "transcription": {"language": "en"}}
    live.session.update(session={"type": "transcription", "audio": {"input": given}})
    names = [*SENTENCES, *reversed(SENTENCES), "selfish", "amiable"]
    send(live, np.concatenate([part for name in names for part in (recorded(name), silence(0.3))]))
    assert words(next_text(live, "delta"))[0] == "he"
    live.input_audio_buffer.commit()
    said = words(" ".join(SENTENCES[name] for name in names))
    assert edits(words(heard := next_text(live, "completed")), said) <= len(said) // 10, heard
