"""The seeded fixture of each audio encoder: its GGUF files, and sounds as a client sends them."""

import io
from functools import cache

import av
import numpy as np

from stretto.weights.convert import convert, convert_projector
from support.attachments import encoded
from support.clips import AUDIO_FOLDERS, write_audio
from support.fixtures import scratch
from support.models import TINY
from support.seeded import seeded_speech

AUDIO = sorted(path.name for path in AUDIO_FOLDERS.iterdir())


@cache
def checkpoint(name):
    """A Hugging Face folder. Copy it before changing it."""
    return write_audio(name, scratch() / f"audio-{name}")


@cache
def language(name):
    if name != "gemma4":
        return TINY
    convert(checkpoint(name), path := scratch() / f"audio-{name}.gguf", "bf16", name)
    return path


@cache
def projector(name, output_type="bf16"):
    path = scratch() / f"mmproj-audio-{name}-{output_type}.gguf"
    convert_projector(checkpoint(name), path, output_type, name)
    return path


@cache
def cases(name):
    found = {}
    with np.load(AUDIO_FOLDERS / name / "expected.npz") as arrays:
        for key, values in arrays.items():
            case, _, array = key.partition("/")
            found.setdefault(case, {})[array] = values
    return found


def recorded(samples, container="wav", codec="pcm_f32le", rate=16000):
    """A file of samples at 16 kHz. By default it loses nothing."""
    with av.open(file := io.BytesIO(), "w", container) as output:
        stream = output.add_stream(codec, rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = 16000
        output.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def wav(seed=0, seconds=1):
    return recorded(seeded_speech(seconds, seed))


def audio(source=0, claimed="wav"):
    """A part of a chat message, from a seed or a file's bytes."""
    data = encoded(wav(source) if isinstance(source, int) else source)
    return {"type": "input_audio", "input_audio": {"data": data, "format": claimed}}
