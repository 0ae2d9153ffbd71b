"""The fixtures of voices."""

import io
import json

import av
import numpy as np

from stretto.weights.locate import locate
from support.seeded import FAMILIES, _write

TONE = FAMILIES.parent / "speech" / "tone.onnx"
SOPRANO = TONE.with_name("soprano")


def write_soprano(folder):
    return _write(folder, SOPRANO)


def write_steady_voice(folder):
    """A real Piper voice that is told to draw no noise, for which there is no seed."""
    real, voice = locate("rhasspy/piper-voices:en_US-ljspeech-medium"), folder / "steady.onnx"
    voice.symlink_to(real)
    config = json.loads(real.with_suffix(".onnx.json").read_bytes())
    config["inference"] |= {"noise_scale": 0, "noise_w": 0}
    voice.with_suffix(".onnx.json").write_text(json.dumps(config))
    return voice


def decoded(data):
    """A sound file's samples, and its container, codec and rate."""
    with av.open(io.BytesIO(data)) as file:
        [stream], floats = file.streams, av.AudioResampler("flt")
        frames = [each for frame in file.decode(stream) for each in floats.resample(frame)]
        kind = file.format.name, stream.codec.canonical_name, stream.rate
    return np.concatenate([frame.to_ndarray()[0] for frame in frames]), kind


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)
