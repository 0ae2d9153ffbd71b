"""Each family's way from a sound to spectrograms, one for each window of 30 seconds."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from stretto.core.errors import ContextExceededError, UnsupportedError
from stretto.core.media import Medium, Run, Tile
from stretto.media.audio.spectrogram import (
    HOP,
    RATE,
    Analysis,
    Frames,
    GemmaAnalysis,
    Samples,
    Spectrometer,
    padded_spectrogram,
    scaled,
    spectrogram,
)
from stretto.media.errors import MediaError
from stretto.media.processors.settings import Settings

WINDOW = 30 * RATE
WINDOW_FRAMES = WINDOW // HOP
MOST_SECONDS = 3600
_STACK = "clip.audio.projector.stack_factor"


class AudioProcessor(ABC):
    """It keeps no state between calls, so threads can share it."""

    placeholder: str  # the token that stands at each position of a run
    opening = closing = ""
    frames_per_token = 4

    def __init__(self, settings: Settings) -> None:
        self.bands = settings.count("clip.audio.num_mel_bins", most=512)

    @property
    def mark(self) -> str:
        """What the family's templates print for a sound."""
        return self.opening + self.placeholder + self.closing

    @property
    def tokens_per_second(self) -> float:
        return RATE / HOP / self.frames_per_token

    def file(self, data: BinaryIO, room: int) -> Medium:
        try:
            from stretto.media.audio.decoding import Sound
        except UnsupportedError as error:
            raise MediaError(str(error)) from None
        with Sound(data, MOST_SECONDS) as sound:
            return self.samples(sound, room)

    def samples(self, blocks: Iterable[Samples], room: int) -> Medium:
        """It reads no further than it takes to see that the runs would not fit `room`."""
        spectrograms = self._spectrograms(self._windows(blocks, room))
        runs = [Run(Tile(frames), self._tokens(len(frames))) for frames in spectrograms]
        _require(sum(run.length for run in runs), room)
        return tuple(filter(None, (self.opening, *runs, self.closing)))

    @abstractmethod
    def _spectrograms(self, windows: Iterable[Samples]) -> Iterable[Frames]: ...

    def _tokens(self, frames: int) -> int:
        return math.ceil(frames / self.frames_per_token)

    def _windows(self, blocks: Iterable[Samples], room: int) -> Iterator[Samples]:
        pending: Samples = np.empty(0, np.float32)
        total = 0
        for block in blocks:
            total += len(block)
            _require(int(total / RATE * self.tokens_per_second), room)
            pending = np.concatenate([pending, block])
            while len(pending) > WINDOW:
                yield pending[:WINDOW]
                pending = pending[WINDOW:]
        yield pending

    def _of_whole(self, windows: Iterable[Samples]) -> list[Frames]:
        """One spectrogram is cut up, so its loudest value sets the floor of every window."""
        meter = Spectrometer(Analysis(self.bands))
        frames = np.concatenate([*map(meter.feed, windows), meter.finish()])
        starts, loudest = range(0, len(frames), WINDOW_FRAMES), frames.max()
        return [scaled(frames[start : start + WINDOW_FRAMES], loudest) for start in starts]


class Qwen2Audio(AudioProcessor):
    """Padding is masked, so a tile holds only the frame of it that the convolutions reach."""

    opening, placeholder, closing = "<|audio_bos|>", "<|AUDIO|>", "<|audio_eos|>"

    def _spectrograms(self, windows: Iterable[Samples]) -> Iterator[Frames]:
        for samples in windows:
            pairs = max(math.ceil(len(samples) / (2 * HOP)), 2)
            yield padded_spectrogram(self.bands, samples, WINDOW_FRAMES)[: 2 * pairs + 1].copy()

    def _tokens(self, frames: int) -> int:
        return frames // self.frames_per_token


class Voxtral(AudioProcessor):
    """Silence fills up the last window, and the model hears all of it."""

    opening, placeholder = "[BEGIN_AUDIO]", "[AUDIO]"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.frames_per_token = 2 * settings.count(_STACK, 4)

    def _spectrograms(self, windows: Iterable[Samples]) -> list[Frames]:
        return self._of_whole(_padded(samples, WINDOW) for samples in windows)


class Ultravox(AudioProcessor):
    placeholder = "<|audio|>"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.frames_per_token = 2 * settings.count(_STACK, 8)

    def _spectrograms(self, windows: Iterable[Samples]) -> list[Frames]:
        return self._of_whole(
            _padded(samples, HOP * max(math.ceil(len(samples) / HOP), 1 if index else 2))
            for index, samples in enumerate(windows)
        )


class Gemma4(AudioProcessor):
    opening, placeholder, closing = "<|audio>", "<|audio|>", "<audio|>"
    mark = placeholder

    def _spectrograms(self, windows: Iterable[Samples]) -> Iterator[Frames]:
        analysis = GemmaAnalysis(self.bands)
        return (spectrogram(analysis, _padded(samples, HOP + 1)) for samples in windows)


def _padded(samples: Samples, least: int) -> Samples:
    return np.pad(samples, (0, max(least - len(samples), 0)))


def _require(tokens: int, room: int) -> None:
    if tokens > room:
        raise ContextExceededError(tokens, max(room, 0), exact=False)
