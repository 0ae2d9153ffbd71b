"""Whether someone is speaking, frame by frame, whatever the loudness.

Two signs must agree. Speech rises above the noise, whose level in each band is the least of the
last two seconds; and it has a pitch, which a click, a breath or a fan that starts has not.
"""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from stretto.media.audio.spectrogram import RATE, Samples

Levels = NDArray[np.float64]

FRAME = RATE // 50
LAG_FRAMES = 4  # from the start of a voice to its detection

_WINDOW = np.hanning(3 * FRAME)  # four periods of a deep voice
_FFT = 1280
# The edges of the bands, in bins: from 100 to 3,800 Hz, which a telephone line also carries.
_EDGES = np.round((np.geomspace(400, 4100, 15) - 300) * _FFT / RATE).astype(int)
_WIDTHS = np.diff(_EDGES)
_QUIETEST = 1e-9 * float(np.square(_WINDOW).sum())  # white noise at -90 dB of full scale
_NOISE_FRAMES = 100
_NOISE_BIAS = 2  # the mean of steady noise over its least
_ENVELOPE = np.hanning(39)  # wider than the step between a voice's harmonics
_HERTZ = np.fft.rfftfreq(_FFT, 1 / RATE)
_EMPHASIS = ((_HERTZ > 60) & (_HERTZ < 3800)) / (_HERTZ + 300)  # low harmonics are the clearest
_PERIODS = slice(RATE // 450, RATE // 60)
_ONSET_FRAMES = 3  # with a pitch, in a row
_UNVOICED_FRAMES = 30  # after those, in which a sound needs no pitch to be speech
_RANGE = 10 ** (-35 / 10)  # below the voice's peak; what is fainter is its echo, or a breath
_PEAK_DECAY = 0.97


class Detector:
    def __init__(self) -> None:
        self._window: Samples = np.zeros(0, np.float32)
        self._recent: deque[Levels] = deque(maxlen=4)
        self._history = np.full((_NOISE_FRAMES, len(_WIDTHS)), np.inf)
        self._frames = self._voiced = self._credit = 0
        self._peak = 0.0

    def is_speech(self, frame: Samples, threshold: float) -> bool:
        """For the next `FRAME` samples. The threshold, from 0 to 1, is how far to stand out."""
        window = self._window = np.concatenate([self._window, frame])[-len(_WINDOW) :]
        if len(window) < len(_WINDOW):
            return False
        spectrum = np.square(np.abs(np.fft.rfft((window - window.mean()) * _WINDOW, _FFT)))
        sums = np.add.reduceat(spectrum, _EDGES)[:-1]
        bands, power = sums / _WIDTHS + _QUIETEST, float(sums.sum())
        ratios = bands / self._noise(bands)
        # Only a few bands of a voice may clear the noise, so the best third decides.
        rise = 10 * np.log10(np.sort(ratios)[-len(ratios) // 3 :]).mean()
        stands_out = rise > 10 * threshold and power > self._peak * _RANGE
        is_voiced = stands_out and _pitch(spectrum) > 0.15 + 0.24 * threshold
        self._voiced = self._voiced + 1 if is_voiced else 0
        self._credit, self._peak = max(self._credit - 1, 0), self._peak * _PEAK_DECAY
        if self._voiced >= (1 if self._credit else _ONSET_FRAMES):
            self._credit, self._peak = _UNVOICED_FRAMES, max(self._peak, power)
        return bool(stands_out and self._credit)

    def interrupt(self) -> None:
        """The next frame does not continue the last. What is known of the noise stays."""
        self._window, self._voiced, self._credit = self._window[:0], 0, 0

    def _noise(self, bands: Levels) -> Levels:
        self._recent.append(bands)
        self._history[self._frames % _NOISE_FRAMES] = np.mean(self._recent, axis=0)
        self._frames += 1
        least: Levels = self._history.min(axis=0)
        return least * _NOISE_BIAS


def _pitch(spectrum: Levels) -> float:
    """The peak of the autocorrelation, less most of the colour: a rumble would score high."""
    envelope = np.convolve(spectrum, _ENVELOPE, "same") + _QUIETEST
    correlation = np.fft.irfft(spectrum / envelope**0.75 * _EMPHASIS)
    return float(correlation[_PERIODS].max() / (correlation[0] + 1e-12))
