"""Voxtral Realtime's folder, served by the real command."""

import numpy as np
import pytest
from support.live import TEXT, pcm, recorded, session, silence
from support.server import serving
from support.voxtral_realtime import checkpoint, expected, sound
from support.whisper import sound_file


@pytest.fixture(scope="module")
def server():
    with serving("-m", f"{checkpoint()}:bf16", "-t", 1, "--embeddings") as server:
        yield server


def text():
    return str(expected()["text"]).strip()


def wav():
    return "sound.wav", sound_file(sound())


def test_a_file_is_transcribed_whole_or_streamed(server):
    create = server.openai.audio.transcriptions.create
    found = create(model="any", file=wav(), response_format="verbose_json")
    assert (found.text, found.duration) == (text(), 7.03)
    assert "".join(each.text for each in found.segments).strip() == text()
    *deltas, done = create(model="any", file=wav(), stream=True)
    assert "".join(each.delta for each in deltas).strip() == done.text == text()


def test_a_live_turn_has_text_before_it_ends(server):
    data = (sound() * 32768).astype("<i2").tobytes()
    with session(server) as client:
        given = {"format": {"type": "audio/pcm", "rate": 16000}, "turn_detection": None}
        client.send("session.update", session={"audio": {"input": given}})
        assert "session.updated" in client.socket.recv(60)  # the SDK's types know only 24 kHz
        for _ in range(2):
            client.append(data[:64000])
            assert text().startswith(client.until(f"{TEXT}delta")[-1]["delta"])
            client.append(data[64000:], size=1002)
            client.send("input_audio_buffer.commit")
            assert client.transcript() == text()


def test_turns_that_voice_activity_finds_each_begin_afresh(server):
    turn = pcm(np.concatenate([silence(1), recorded("young-man"), silence(1)]))
    transcripts = []
    for _ in range(2):
        with session(server) as client:
            client.append(turn)
            transcripts.append(client.transcript())
    assert transcripts[0] == transcripts[1] != ""


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}]}),
        ("/v1/messages", {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5}),
        ("/v1/responses", {"input": "Hi"}),
        ("/v1/completions", {"prompt": "Hi"}),
        ("/v1/embeddings", {"input": "Hi"}),
    ],
)
def test_text_routes_say_that_it_only_transcribes(server, route, body):
    response = server.http.post(route, json=body)
    assert (response.status_code, "only transcribes" in response.text) == (501, True)


def test_a_language_is_checked_and_repeated(server):
    def reply(language):
        fields = {"language": language, "response_format": "verbose_json"}
        return server.http.post("/v1/audio/transcriptions", files={"file": wav()}, data=fields)

    assert reply("fr-CA").json()["language"] == "french"
    assert "'xx' is not one of: af, am" in reply("xx").json()["error"]["message"]


def test_it_does_not_translate(server):
    response = server.http.post("/v1/audio/translations", files={"file": wav()})
    assert (response.status_code, "does not translate" in response.text) == (501, True)
