"""Log-mel spectrograms, as transformers' feature extractors make them, of clips and of streams."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

RATE = 16_000
HOP = 160  # samples from one frame to the next

Samples = NDArray[np.float32]
Frames = NDArray[np.float32]  # by frame and band
_Doubles = NDArray[np.float64]

_BATCH = 256  # frames, which stay in the cache
_RANGE = 8  # decades of power that Whisper tells apart


@dataclass(frozen=True)
class Analysis:
    """Whisper's: the decimal logarithm of the power in each band, which `scaled` finishes."""

    bands: int
    window: int = 400
    fft: int = 400

    def lead(self, samples: Samples) -> Samples:
        """What goes before the first samples, so that the first frame is centred on them."""
        return np.pad(samples, (self.window // 2, 0), "reflect")[: self.window // 2]

    def trail(self, samples: Samples) -> Samples:
        """Too short for a last frame that is centred on the end."""
        return np.pad(samples, (0, self.window // 2), "reflect")[len(samples) : -HOP]

    @property
    def reach(self) -> int:
        """The samples that must be there for a frame."""
        return self.window

    def of(self, windows: Samples) -> _Doubles:
        spectrum = self._spectrum(windows)
        return np.log10(np.maximum(self._banded(spectrum.real**2 + spectrum.imag**2), 1e-10))

    def _spectrum(self, windows: Samples) -> NDArray[np.complex128]:
        return np.fft.rfft(windows[:, : self.window] * np.hanning(self.window + 1)[:-1], self.fft)

    def _banded(self, bins: _Doubles) -> _Doubles:
        """Not a matrix product: a band has few bins, and BLAS's threads would fight ours."""
        places, weights, starts = self._filters
        return np.add.reduceat(bins[:, places] * weights, starts, axis=1)

    @cached_property
    def _filters(self) -> tuple[NDArray[np.intp], _Doubles, NDArray[np.intp]]:
        dense = self._triangles()
        is_kept = dense > 0
        is_kept[:, 0] = True  # a band may be narrower than a bin
        bands, places = np.nonzero(is_kept)
        return places, dense[is_kept], np.searchsorted(bands, np.arange(self.bands))

    def _triangles(self) -> _Doubles:
        """On Slaney's scale, which is linear up to 1 kHz, and each with the same area."""
        step = np.log(6.4) / 27
        mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, self.bands + 2)
        edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
        return np.asarray(_between(edges, self.fft) * (2 / (edges[2:] - edges[:-2]))[:, None])


@dataclass(frozen=True)
class GemmaAnalysis(Analysis):
    """The natural logarithm of the magnitude in each band, on HTK's scale."""

    window: int = 320
    fft: int = 512
    floor: float = 1e-3

    def lead(self, samples: Samples) -> Samples:
        return np.zeros(self.window // 2, np.float32)

    def trail(self, samples: Samples) -> Samples:
        return samples[:0]

    @property
    def reach(self) -> int:
        return self.window + 1

    def of(self, windows: Samples) -> _Doubles:
        return np.log(self._banded(np.abs(self._spectrum(windows))) + self.floor)

    def _triangles(self) -> _Doubles:
        return _between(np.geomspace(700, 700 + RATE / 2, self.bands + 2) - 700, self.fft)


class Spectrometer:
    """Gives each frame of a stream as soon as its samples are there."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._has_begun = analysis, False
        self._pending: Samples = np.empty(0, np.float32)

    def feed(self, samples: Samples) -> Frames:
        self._pending = np.concatenate([self._pending, samples], dtype=np.float32)
        if len(self._pending) > self._analysis.window // 2:
            self._begin()
        return self._frames()

    def finish(self) -> Frames:
        if len(self._pending):
            self._begin()
            self._pending = np.concatenate([self._pending, self._analysis.trail(self._pending)])
        return self._frames()

    def _begin(self) -> None:
        if not self._has_begun:
            lead = self._analysis.lead(self._pending[: self._analysis.window])
            self._pending, self._has_begun = np.concatenate([lead, self._pending]), True

    def _frames(self) -> Frames:
        analysis = self._analysis
        count = max((len(self._pending) - analysis.reach) // HOP + 1, 0)
        frames = np.empty((count, analysis.bands), np.float32)
        for first in range(0, count, _BATCH):
            windows = sliding_window_view(self._pending, analysis.reach)[::HOP]
            frames[first : first + _BATCH] = analysis.of(windows[first : first + _BATCH])
        self._pending = self._pending[count * HOP :]
        return frames


def spectrogram(analysis: Analysis, samples: Samples) -> Frames:
    meter = Spectrometer(analysis)
    return np.concatenate([meter.feed(samples), meter.finish()])


def scaled(frames: Frames, loudest: float | None = None) -> Frames:
    """What Whisper's encoder takes. A stream cannot know its loudest value, and so fixes one."""
    floor = (frames.max(initial=-10) if loudest is None else loudest) - _RANGE
    return (np.maximum(frames, np.float32(floor)) + np.float32(4)) / np.float32(4)


def padded_spectrogram(bands: int, samples: Samples, frames: int) -> Frames:
    """Whisper's, scaled, of a clip that silence fills up to so many frames."""
    analysis = Analysis(bands)
    length = min(len(samples) + analysis.window, frames * HOP)
    heard = spectrogram(analysis, np.pad(samples[:length], (0, max(length - len(samples), 0))))
    return scaled(np.pad(heard, ((0, frames - len(heard)), (0, 0)), constant_values=-10))


def _between(edges: _Doubles, fft: int) -> _Doubles:
    """For each band and bin: triangles, of which each peaks at one edge and ends at the next."""
    bins = np.linspace(0, RATE / 2, fft // 2 + 1)
    corners = (edges[band : band + 3] for band in range(len(edges) - 2))
    return np.array([np.interp(bins, own, (0, 1, 0)) for own in corners])
