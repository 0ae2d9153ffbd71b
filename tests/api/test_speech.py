"""/v1/audio/speech, with a Piper voice that hums for as long as the phonemes last."""

import asyncio
import base64
import io
import json
import shutil
import sys
import threading
import wave

import numpy as np
import openai
import pytest
from support.models import tiny_variant
from support.server import run_stretto, serving
from support.speech import TONE, decoded, pitch

from stretto.api.app import create_app
from stretto.api.guard import Access
from stretto.core.errors import ModelError, StrettoError, UnsupportedError
from stretto.core.serving import ServingSettings
from stretto.speaking.piper import PiperVoice
from stretto.speaking.voice import Voices

TEXT = "The first sentence is here. And a second one follows it."
ROUTE = "/v1/audio/speech"


@pytest.fixture(scope="module")
def speaker():
    with serving("-m", TONE, "-t", 1) as server:
        yield server


def say(server, text=TEXT, voice="alloy", **fields):
    return server.openai.audio.speech.create(model="tts-1", voice=voice, input=text, **fields)


def raw(server, text=TEXT, **fields):
    return np.frombuffer(say(server, text, response_format="pcm", **fields).content, "<i2") / 2**15


@pytest.mark.parametrize(
    ("asked", "media_type", "kind"),
    [
        (openai.omit, "audio/mpeg", ("mp3", "mp3", 24000)),
        ("opus", "audio/ogg", ("ogg", "opus", 48000)),
        ("aac", "audio/aac", ("aac", "aac", 24000)),
        ("flac", "audio/flac", ("flac", "flac", 24000)),
        ("wav", "audio/wav", ("wav", "pcm_s16le", 24000)),
    ],
)
def test_each_format_holds_the_same_sound(speaker, asked, media_type, kind):
    reply, expected = say(speaker, response_format=asked), raw(speaker)
    samples, found = decoded(reply.content)
    assert (reply.response.headers["content-type"], found) == (media_type, kind)
    assert pitch(samples, kind[2]) == pytest.approx(440, abs=3)
    assert len(samples) / kind[2] == pytest.approx(len(expected) / 24000, abs=0.1)
    if asked in ("wav", "flac"):
        np.testing.assert_array_equal(samples, expected)


def test_a_wav_has_the_plain_header(speaker):
    data = say(speaker, response_format="wav").content
    with wave.open(io.BytesIO(data)) as file:
        assert file.getparams()[:3] == (1, 2, 24000)
        assert file.readframes(len(data)) == data[44:]


@pytest.mark.parametrize("speed", [0.25, 0.8, 4])
def test_speed_changes_the_length_and_not_the_pitch(speaker, speed):
    samples = raw(speaker, speed=speed)
    assert len(samples) * speed == pytest.approx(len(raw(speaker)), rel=0.05)
    assert pitch(samples, 24000) == pytest.approx(440, abs=5)


@pytest.mark.parametrize(
    ("voice", "hertz"),
    [("nova", 440), ("tone", 440), ("tone:high", 880), ("high", 880), ({"id": "tone:high"}, 880)],
)
def test_voices_and_speakers(speaker, voice, hertz):
    assert pitch(raw(speaker, voice=voice), 24000) == pytest.approx(hertz, abs=3)


def test_events_hold_the_same_file(speaker):
    reply = say(speaker, response_format="flac", stream_format="sse")
    assert reply.response.headers["content-type"].startswith("text/event-stream")
    *deltas, done = (json.loads(line[6:]) for line in reply.text.split("\n\n") if line)
    assert len(deltas) > 2
    assert {delta["type"] for delta in deltas} == {"speech.audio.delta"}
    data = b"".join(base64.b64decode(delta["audio"]) for delta in deltas)
    assert data == say(speaker, response_format="flac").content
    assert done["type"] == "speech.audio.done"
    read, written, total = done["usage"].values()
    assert 0 < read < written == total - read


def test_text_stays_text(speaker):
    assert len(raw(speaker, "a\0b \x01 c")) == len(raw(speaker, "a b c"))
    assert len(raw(speaker, "[[777]]")) >= len(raw(speaker, "777"))  # not phonemes
    for kind in "mp3", "opus", "flac", "wav":
        assert not decoded(say(speaker, "...", response_format=kind).content)[0].round(3).any()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"input": None}, "input: field required"),
        ({"input": " \n"}, "input: it is empty"),
        ({"input": "x" * 4097}, "input: it has 4097 characters, and the limit is 4096"),
        ({"speed": 4.5}, "speed: input should be less than or equal to 4"),
        ({"response_format": "ogg"}, "response_format: input should be 'mp3', "),
        ({"stream_format": "json"}, "stream_format: input should be 'audio' or 'sse'"),
        ({"voice": "bob"}, "voice: there is no voice 'bob'; use one of: tone"),
        ({"voice": "tone:bob"}, "voice: tone has no speaker 'bob'; use one of: low, high"),
    ],
)
def test_mistakes_are_named(speaker, fields, words):
    reply = speaker.http.post("/audio/speech", json={"input": TEXT} | fields)
    assert reply.status_code == 400
    assert reply.json()["error"]["message"].startswith(words)


def test_a_large_body_is_refused(speaker):
    assert speaker.http.post(ROUTE, json={"input": "x" * 2**20}).status_code == 413


def test_a_server_with_only_a_voice(speaker):
    assert speaker.http.get("/health").json() == {"status": "ok"}
    assert [model.id for model in speaker.openai.models.list()] == ["tone"]
    assert speaker.anthropic.models.retrieve("tone").id == "tone"
    assert speaker.http.get("/v1/models/other").status_code == 404
    assert speaker.http.get("/props").json()["voices"] == ["tone"]
    for route in "/v1/chat/completions", "/v1/audio/transcriptions", "/tokenize":
        reply = speaker.http.post(route, json={})
        assert reply.status_code == 501
        assert "tone only speaks" in reply.json()["error"]["message"]


def test_a_server_without_a_voice_names_the_flag(server):
    reply = server.http.post(ROUTE, json={"input": TEXT})
    assert reply.status_code == 501
    assert "--voice" in reply.json()["error"]["message"]


def test_voices_beside_a_model(tmp_path):
    other = shutil.copy(TONE, tmp_path / "other.onnx")
    config = json.loads(TONE.with_suffix(".onnx.json").read_text())
    config["audio"]["sample_rate"] //= 2
    other.with_suffix(".onnx.json").write_text(json.dumps(config))
    model = tiny_variant(tmp_path / "tiny.gguf", {})
    with serving("-m", model, "-c", 256, "-t", 1, "--voice", TONE, "--voice", other) as server:
        assert server.post("/completion", prompt="a", n_predict=2)["tokens_predicted"] == 2
        heard = [pitch(raw(server, voice=voice), 24000) for voice in ("alloy", "other")]
    assert heard == pytest.approx([440, 220], abs=3)
    refused = run_stretto("serve", "--port", 0, "-m", TONE, "--voice", model)
    assert (refused.returncode, "tiny.gguf cannot speak" in refused.stderr) == (1, True)


def test_damaged_voices_are_named(tmp_path):
    voice, config = tmp_path / "voice.onnx", tmp_path / "voice.onnx.json"
    voice.write_bytes(TONE.read_bytes()[:200])
    with pytest.raises(ModelError, match=r"voice\.onnx\.json does not exist"):
        PiperVoice(voice, 1)
    config.write_text("{}")
    with pytest.raises(ModelError, match="does not describe a Piper voice"):
        PiperVoice(voice, 1)
    shutil.copy(TONE.with_suffix(".onnx.json"), config)
    with pytest.raises(ModelError, match="cannot be run as a voice"):
        PiperVoice(voice, 1)


def test_two_voices_cannot_share_a_name(tmp_path):
    shutil.copy(TONE.with_suffix(".onnx.json"), tmp_path)
    voices = [PiperVoice(path, 1) for path in (TONE, shutil.copy(TONE, tmp_path / TONE.name))]
    with pytest.raises(ModelError, match="two voices are named tone"):
        Voices(voices, ServingSettings(), parallel=1)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "piper", None)
    monkeypatch.delitem(sys.modules, "stretto.speaking.piper")
    with pytest.raises(UnsupportedError, match=r"extra `speech`: run `.*pip install .*piper-tts"):
        import stretto.speaking.piper  # noqa: F401


class Watched(PiperVoice):
    """Counts its pieces, and can fail after some."""

    def __init__(self, fails_at=None):
        super().__init__(TONE, 1)
        self.pieces, self.ended, self._fails_at = 0, threading.Event(), fails_at

    def speak(self, script, stop):
        try:
            for piece in super().speak(script, stop):
                if self.pieces == self._fails_at:
                    raise StrettoError("the voice has failed")
                self.pieces += 1
                yield piece
        finally:
            self.ended.set()


class Caller:
    """Stands where the socket does. It reads so many messages, and then no more."""

    def __init__(self, app, reads=1000, **fields):
        body = json.dumps({"input": f"{TEXT} " * 20, "response_format": "pcm"} | fields).encode()
        self.inbox, self.sent, self.is_full = asyncio.Queue(), [], asyncio.Event()
        self.inbox.put_nowait({"type": "http.request", "body": body})
        scope = {"type": "http", "method": "POST", "path": ROUTE, "headers": []}
        self._reads, self.call = reads, asyncio.create_task(app(scope, self.inbox.get, self._send))

    async def _send(self, message):
        self.sent.append(message)
        if len(self.sent) == self._reads:
            self.is_full.set()
            await asyncio.Event().wait()

    async def result(self):
        await self.call
        return self.sent


def app_with(voice, max_queue=1):
    app = create_app(Access())
    app.state.voices = Voices([voice], ServingSettings(max_queue=max_queue), parallel=1)
    return app


def test_a_caller_that_does_not_read_holds_up_only_itself_and_leaving_ends_its_work():
    async def scene():
        app = app_with(voice := Watched())
        await (first := Caller(app, reads=2)).is_full.wait()
        assert len(await Caller(app, input="Hello.").result()) == 4
        assert voice.pieces == 2
        await (second := Caller(app, reads=2)).is_full.wait()
        assert (await Caller(app).result())[0]["status"] == 429
        for caller in first, second:
            voice.ended.clear()
            caller.inbox.put_nowait({"type": "http.disconnect"})
            await caller.call
            assert voice.ended.is_set()
        assert voice.pieces == 3
        assert (await Caller(app).result())[0]["status"] == 200

    asyncio.run(scene())


def test_a_server_that_stops_tells_those_who_are_still_listening():
    class Interrupted(Watched):
        def speak(self, script, stop):
            for piece in super().speak(script, stop):
                yield piece
                app.state.voices.close()

    async def sent():
        return await Caller(app, stream_format="sse").result()

    app = app_with(Interrupted())
    assert json.loads(asyncio.run(sent())[-1]["body"][6:])["error"]["message"].endswith("stopping")
    assert asyncio.run(sent())[0]["status"] == 503


def test_a_failure_is_never_taken_for_the_end():
    async def sent(fails_at, **fields):
        return await Caller(app_with(Watched(fails_at)), **fields).result()

    assert asyncio.run(sent(0))[0]["status"] == 500
    assert asyncio.run(sent(1))[-1]["more_body"]
    event = json.loads(asyncio.run(sent(1, stream_format="sse"))[-1]["body"][6:])
    assert (event["type"], event["error"]["message"]) == ("error", "the voice has failed")
