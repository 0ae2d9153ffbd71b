"""A real Piper voice speaks, and real Whisper in the same server writes down what it has said."""

import re

import pytest
from support.server import serving
from support.speech import write_steady_voice

pytestmark = pytest.mark.slow

SHORT = "The weather will be cold and clear tomorrow morning."
LONG = (
    "When the ship finally reached the island after a long night of wind and rain, the people "
    "found that the town was empty, and that nobody could tell them when they would go home."
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    voice = write_steady_voice(tmp_path_factory.mktemp("voice"))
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
