"""The seeded Voxtral Realtime, and the sound on which transformers has run it."""

from functools import cache

import numpy as np

from stretto.media.audio.spectrogram import Analysis, scaled, spectrogram
from stretto.weights.convert import convert
from support.fixtures import scratch
from support.seeded import FAMILIES, seeded_speech, write_weights

FOLDER = FAMILIES.parent / "voxtral-realtime"
POSITION = 1280  # samples
CONTROLS = 40


@cache
def checkpoint():
    return write_weights(FOLDER, scratch() / "voxtral-realtime")


@cache
def converted():
    convert(checkpoint(), path := scratch() / "voxtral-realtime.gguf", "bf16", "voxtral")
    return path


@cache
def expected():
    with np.load(FOLDER / "expected.npz") as arrays:
        return dict(arrays)


def sound():
    samples = seeded_speech(float(expected()["seconds"]), int(expected()["seed"]))
    return (samples * 32768).round() / np.float32(32768)


def frames():
    """Of the sound between its silences, by position."""
    count = len(expected()["encoded"])
    padded = np.pad(sound(), (32 * POSITION, 20 * POSITION))
    return scaled(spectrogram(Analysis(128), padded), 1.5)[: 8 * count].reshape(count, 8, -1)
