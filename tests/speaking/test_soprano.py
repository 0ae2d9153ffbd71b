"""Soprano with random weights, against what its makers' package makes of the same files."""

import pickle
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from support.server import serving
from support.speech import SOPRANO, TONE, write_soprano

from stretto.backends.reference import ReferenceBackend
from stretto.chat.service import Service
from stretto.core.errors import ModelError
from stretto.core.settings import EngineSettings
from stretto.core.stop import Stop
from stretto.media.audio.decoding import Resampler
from stretto.models import build_network
from stretto.models.source import Source
from stretto.models.vocos import Vocos, VocosStream
from stretto.speaking.soprano import SopranoVoice
from stretto.speaking.voice import Script
from stretto.weights.convert import convert
from stretto.weights.convert.files import checkpoint_files
from stretto.weights.locate import locate
from stretto.weights.model_file import ModelFile

EXPECTED = {text: sound.astype("f4") for text, sound in np.load(SOPRANO / "expected.npz").items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_soprano(tmp_path_factory.mktemp("soprano") / "Soprano")


@pytest.fixture
def service(folder):
    with closing(Service.load(locate(str(folder)), EngineSettings(threads=1))) as service:
        yield service


def said(voice, text):
    return np.concatenate([piece.samples for piece in voice.speak(Script(text), Stop())])


def error(found, expected):
    assert len(found) == len(expected)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_it_sounds_as_in_the_makers_package(isa, service):
    whole = np.concatenate([*EXPECTED.values()])
    assert error(said(SopranoVoice(service), " ".join(EXPECTED)), whole) < 0.01


def test_callers_share_steps(service):
    voice, engine, texts = SopranoVoice(service), service.engine, [*EXPECTED] * 2
    alone = [said(voice, text) for text in texts]
    steps, submit, held = engine.status.totals.steps, engine.submit, threading.Semaphore(0)
    engine.submit = lambda *request: (submit(*request), held.release())[0]
    engine.between_steps(lambda: [held.acquire(timeout=60) for _ in texts])  # until all are there
    with ThreadPoolExecutor(len(texts)) as pool:
        together = list(pool.map(lambda text: said(voice, text), texts))
    assert engine.status.totals.steps - steps < steps / 2
    for one, other in zip(alone, together, strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("size", [1, 2, 7])
def test_the_codec_gives_the_same_in_pieces_of_any_size(folder, size):
    file = ModelFile.open(locate(str(folder)))
    (codec := Vocos(Source(file))).load(ReferenceBackend(build_network(file)).stage)
    states = list(np.random.default_rng(0).normal(size=(14, 512)).astype(np.float32))
    stream = VocosStream(codec)
    pieces = [stream.feed(states[at : at + size], last=False) for at in range(0, 14, size)]
    whole = VocosStream(codec).feed(states, last=True)
    assert len(whole) == 13 * 2048
    assert error(np.concatenate([*pieces, stream.feed([], last=True)]), whole) < 1e-4


@pytest.mark.parametrize("is_the_model", [True, False])
def test_it_is_served(folder, is_the_model):
    first, second = (folder, TONE) if is_the_model else (TONE, folder)
    (text, sound), resampler = next(iter(EXPECTED.items())), Resampler(32000, 24000)
    with serving("-m", first, "--voice", second, "-t", 1) as server:
        voice = "alloy" if is_the_model else "Soprano"
        reply = server.openai.audio.speech.create(
            model="tts-1", voice=voice, input=text, response_format="pcm"
        )
    expected = resampler.feed(sound.clip(-1, 1))
    assert error(np.frombuffer(reply.content, "<i2")[: len(expected)] / 2**15, expected) < 0.01


def test_the_decoder_is_downloaded_with_the_rest(folder):
    assert "decoder.pth" in checkpoint_files([path.name for path in folder.iterdir()])


def test_a_decoder_that_is_more_than_tensors_is_refused(tmp_path):
    folder = write_soprano(tmp_path / "soprano")
    with zipfile.ZipFile(folder / "decoder.pth", "w") as archive:
        archive.writestr("decoder/data.pkl", pickle.dumps({"head": print}))
    with pytest.raises(ModelError, match=r"it asks for builtins\.print"):
        convert(folder, tmp_path / "out.gguf", "f16", "soprano")
    (folder / "decoder.pth").write_bytes((SOPRANO / "decoder.pth").read_bytes()[:9999])
    with pytest.raises(ModelError, match="not a plain file of tensors"):
        convert(folder, tmp_path / "out.gguf", "f16", "soprano")
