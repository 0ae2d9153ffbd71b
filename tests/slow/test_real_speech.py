"""A real Piper voice speaks, and real Whisper in the same server writes down what it has said."""

import json
import re

import pytest
from support.server import serving

from stretto.weights.locate import locate

pytestmark = pytest.mark.slow

VOICE = "rhasspy/piper-voices:en_US-ljspeech-medium"
SHORT = "The weather will be cold and clear tomorrow morning."
LONG = (
    "When the ship finally reached the island after a long night of wind and rain, the people "
    "found that the town was empty, and that nobody could tell them when they would go home."
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The voice is told to draw no noise, for which there is no seed."""
    real, voice = locate(VOICE), tmp_path_factory.mktemp("voice") / "steady.onnx"
    voice.symlink_to(real)
    config = json.loads(real.with_suffix(".onnx.json").read_bytes())
    config["inference"] |= {"noise_scale": 0, "noise_w": 0}
    voice.with_suffix(".onnx.json").write_text(json.dumps(config))
    with serving("-hf", "openai/whisper-base", "--voice", voice) as server:
        yield server


def words(text):
    return re.findall("[a-z]+", text.lower())


@pytest.mark.parametrize(
    ("text", "kind", "speed"),
    [(SHORT, "mp3", 1), (SHORT, "opus", 1.25), (SHORT, "flac", 0.8), (LONG, "wav", 1)],
)
def test_speech_then_transcription_returns_the_sentence(server, text, kind, speed):
    audio = server.openai.audio
    sound = audio.speech.create(
        model="tts-1", voice="alloy", input=text, response_format=kind, speed=speed
    )
    heard = audio.transcriptions.create(model="whisper-1", file=(f"said.{kind}", sound.content))
    assert words(heard.text) == words(text)
