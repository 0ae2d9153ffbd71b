"""Sound for live sessions, a client, and a stand-in model whose words are notes of a buzzer."""

import base64
import json
import threading
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from stretto.core.errors import RequestError
from stretto.hearing.transcript import Delta, Done, Segment
from stretto.media.audio.decoding import Resampler, Sound
from stretto.media.audio.spectrogram import RATE

SENTENCES = {
    "young-man": "he was not an ill disposed young man",
    "selfish": "unless to be rather cold hearted and rather selfish is to be ill disposed",
    "amiable": "he might even have been made amiable himself",
    "americans": "and so my fellow americans",
}
NOTES = ["do", "re", "mi", "fa", "so", "la", "ti"]
TEXT = "conversation.item.input_audio_transcription."
_EVENT = TypeAdapter(RealtimeServerEvent)


def recorded(name):
    path = Path(__file__).parents[1] / f"fixtures/sentences/{name}.opus"
    with path.open("rb") as file, Sound(file, 60) as sound:
        return np.concatenate(list(sound))


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def sung(text):
    """Each word is 0.1 s of silence and then 0.4 s of its note."""
    return np.concatenate([part for word in text.split() for part in (silence(0.1), _note(word))])


@cache
def _note(word):
    turns = 2 * np.pi * (120 + 20 * NOTES.index(word)) * np.arange(RATE * 4 // 10) / RATE
    return sum(0.2 * np.sin(k * turns) / k for k in range(1, 12)).astype(np.float32)


def words_in(sound):
    """A note that is cut short is misheard, as a real model would."""
    frames = sound[: len(sound) // 160 * 160].reshape(-1, 160)
    edges = np.flatnonzero(np.diff(frames.std(axis=1) > 0.02, prepend=False, append=False))
    for start, end in edges.reshape(-1, 2):
        steps = np.abs(np.fft.rfft(frames[start:end].ravel(), RATE // 20)).argmax()
        yield NOTES[steps - 6] if end - start > 35 else "uh"


class Listener:
    """Takes the place of a transcriber. While `gate` is clear, passes wait, as on a busy engine."""

    def __init__(self):
        self.gate, self.passes, self.tasks, self.failure = threading.Event(), [], [], None
        self.gate.set()

    def __call__(self, service, blocks, task, stop):
        if task.language == "xx":
            raise RequestError("language", "the model does not know it")
        self.tasks.append(task)
        return self.transcribe(blocks, stop)

    def transcribe(self, blocks, stop):
        sound = np.concatenate(list(blocks))
        self.passes.append((len(sound) / RATE, stop))
        while not self.gate.wait(0.005):
            stop.check()
        if self.failure:
            raise self.failure
        yield Delta(text := " ".join(words_in(sound)))
        yield Segment(0, len(sound) / RATE, text)
        yield Done("en", len(sound) / RATE, 1, 1)


def pcm(sound, rate=24000):
    resampler = Resampler(RATE, rate)
    samples = np.concatenate([resampler.feed(sound), resampler.finish()])
    return (samples.clip(-1, 1) * 32767).astype("<i2").tobytes()


def eventually(is_so):
    assert any(is_so() or threading.Event().wait(0.01) for _ in range(6000))


class Client:
    """Checks every event against the types of OpenAI's SDK."""

    def __init__(self, socket):
        self.socket = socket

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def append(self, data, size=4800):
        for start in range(0, len(data), size):
            audio = base64.b64encode(data[start : start + size]).decode()
            self.send("input_audio_buffer.append", audio=audio)

    def update(self, **given):
        self.send("session.update", session={"type": "transcription", "audio": {"input": given}})
        return self.until("session.updated")[-1]["session"]["audio"]["input"]

    def next(self):
        _EVENT.validate_python(event := json.loads(self.socket.recv(60)))
        return event

    def until(self, kind):
        """The events up to the first of that kind. No error may come before it."""
        events = [self.next()]
        while events[-1]["type"] != kind:
            assert "error" not in events[-1], events[-1]
            events.append(self.next())
        return events

    def transcript(self):
        return self.until(f"{TEXT}completed")[-1]["transcript"]


def socket_to(server, path="/v1/realtime", **options):
    return connect(server.url.replace("http", "ws", 1) + path, proxy=None, **options)


def refusal(server, path="/v1/realtime", **options):
    with pytest.raises(InvalidStatus) as refused, socket_to(server, path, **options):
        pass
    response = refused.value.response
    return response.status_code, json.loads(response.body)["error"]["message"]


@contextmanager
def session(server, **options):
    with socket_to(server, **options) as socket:
        client = Client(socket)
        assert client.next()["type"] == "session.created"
        yield client
