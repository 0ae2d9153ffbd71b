"""Tells where a clip may hold speech. Models invent text for silence, hiss and hum."""

import numpy as np
from numpy.typing import NDArray

from stretto.media.audio.spectrogram import HOP, Frames

_FRAMES = 10  # in a moment
MOMENT = _FRAMES * HOP  # samples
_GROUPS = 8  # of bands
_RISE = 6 / 40  # 6 dB, which steady noise does not reach by chance
_FAINTEST = -0.9  # about the level of 16-bit dither


def sounding(frames: Frames) -> NDArray[np.bool_]:
    """For each whole moment of Whisper's scaled frames: whether it rises above the background."""
    if not (count := len(frames) // _FRAMES):
        return np.zeros(0, np.bool_)
    moments = frames[: count * _FRAMES].reshape(count, _FRAMES, -1).mean(axis=1)
    levels = np.stack([part.mean(axis=1) for part in np.array_split(moments, _GROUPS, axis=1)])
    background = np.maximum(np.quantile(levels, 0.1, axis=1, keepdims=True), _FAINTEST)
    return np.asarray((levels > background + _RISE).any(axis=0))


def quietest(frames: Frames, first: int, end: int) -> int:
    """The frame between those around which a moment is quietest."""
    loudness = np.convolve(frames.mean(axis=1), np.hanning(_FRAMES + 1), "same")
    return first + int(loudness[first:end].argmin())
