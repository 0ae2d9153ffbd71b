"""Real Whisper on recorded speech, against transformers' tokens."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support.engines import running

from stretto import hearing
from stretto.core.stop import Stop
from stretto.hearing.formats import Transcript
from stretto.hearing.transcript import Task
from stretto.hearing.whisper.reader import Reader
from stretto.hearing.whisper.stretches import stretches_of
from stretto.media.audio.decoding import Sound
from stretto.media.audio.spectrogram import RATE, padded_spectrogram
from stretto.weights.locate import locate

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[1] / "fixtures"
CASES = json.loads((FIXTURES / "real/transcripts.json").read_text())
FIRST_TIME = 50364


def samples_of(clip):
    with (FIXTURES / f"{clip}.opus").open("rb") as file, Sound(file, 60) as sound:
        return np.concatenate(list(sound))


@pytest.mark.parametrize("name", ["openai/whisper-tiny", "openai/whisper-base"])
def test_the_language_and_the_greedy_tokens_are_those_of_transformers(name):
    with running(locate(f"{name}:F16"), context=0, threads=0) as service:
        decode, length = service.model.tokenizer.decode, 30 * RATE
        for case in (case for case in CASES if case["model"] == name):
            frames = padded_spectrogram(80, samples_of(case["clip"]), 3000)
            for kind, opening in ("untimed", 4), ("timed", 3):
                reader = Reader(service, Task(translates=case["task"] == "translate"), Stop())
                reading = reader.read(frames, length, is_timed=kind == "timed")
                assert f"<|{reader.language}|>" == decode(case[kind][1:2])
                wanted = stretches_of(case[kind][opening:-1], FIRST_TIME, length, decode)
                assert reading.stretches == wanted, case


@pytest.fixture(scope="module")
def base():
    with running(locate("openai/whisper-base"), context=0, threads=0) as service:
        yield service


def transcript(service, *blocks):
    found = Transcript()
    for event in hearing.transcribe(service, blocks, Task(), Stop()):
        found.add(event)
    return found


def test_sentences_across_the_edges_of_windows_come_once_each(base):
    names = "americans", "amiable", "selfish", "young-man"
    pause = np.zeros(RATE // 4, np.float32)
    blocks = [part for name in names for part in (samples_of(f"sentences/{name}"), pause)]
    marks = "fellow americans", "might even", "rather selfish", "young man"
    found = re.findall("|".join(marks), transcript(base, *blocks * 5).text.lower())
    assert found == [*marks] * 5


def test_noise_gives_no_text(base):
    rng, times = np.random.default_rng(0), np.arange(12 * RATE) / RATE
    hiss, speech = rng.normal(0, 0.02, len(times)), samples_of("sentences/young-man")
    noises = {
        "steady": hiss,
        "waves": hiss * (1.1 + np.sin(times)),
        "knocks": 20 * hiss * np.exp(-40 * (times % 1.3)) + hiss / 50,
        "beeps": 0.2 * np.sin(2 * np.pi * 880 * times) * (times % 2 < 0.4) + hiss / 50,
    }
    heard = {
        name: transcript(base, noise.astype(np.float32)).text for name, noise in noises.items()
    }
    assert heard == dict.fromkeys(noises, "")
    quiet = np.tile(hiss / 10, 4).astype(np.float32)
    [segment] = transcript(base, quiet, speech + quiet[: len(speech)], quiet).segments
    assert "young man" in segment.text
    assert 47 <= segment.start < segment.end <= 53
