"""Sound files through PyAV, a second at a time. Importing this names the extra if it is missing."""

from collections.abc import Iterator
from typing import BinaryIO, Self

import numpy as np

from stretto.core.errors import UnsupportedError
from stretto.media.audio.spectrogram import RATE, Samples
from stretto.media.errors import MediaError

try:
    import av
except ModuleNotFoundError:
    raise UnsupportedError("audio needs PyAV: run `pip install 'stretto[audio]'`") from None

from stretto.media.containers import open_container

_FORMATS = "wav,w64,aiff,caf,au,mp3,aac,flac,ogg,mov,matroska,amr,asf,avi,mpeg,mpegts,flv"
_DESCRIBED = "WAV, MP3, FLAC, Ogg, M4A, MP4, WebM, AAC, AIFF, CAF, AMR or WMA audio"
_RATES = range(1000, 768_001)
_SPARED_PACKETS = 4  # that fail to decode, plus one in a hundred: tags and cuts make a few


class Resampler:
    """For a stream of one channel. Its results do not depend on how the stream is cut up."""

    def __init__(self, rate: int, target: int = RATE) -> None:
        self._rate, self._filter = rate, av.AudioResampler("flt", "mono", target)

    def feed(self, samples: Samples) -> Samples:
        if not len(samples):
            return samples
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
        frame.sample_rate = self._rate
        return _mixed(self._filter.resample(frame))

    def finish(self) -> Samples:
        return _mixed(self._filter.resample(None))


class Sound:
    """Iterating gives the first audio track, as the mean of its channels at `RATE`."""

    def __init__(self, data: BinaryIO, most_seconds: float) -> None:
        if not data.seek(0, 2):
            raise MediaError("the file is empty")
        self._container = open_container(data, _FORMATS, _DESCRIBED)
        self._most_seconds = most_seconds
        # As the file states it, which may be a guess; 0 if it does not
        self.seconds = max(self._container.duration or 0, 0) / av.time_base
        try:
            self._stream = self._track()
        except MediaError:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Samples]:
        total = 0
        try:
            for block in self._blocks():
                self._check_length((total := total + len(block)) / RATE)
                if not np.isfinite(block).all():
                    raise MediaError("the audio is corrupt: some of its samples are not numbers")
                yield block
        except (av.FFmpegError, ValueError, OverflowError) as error:
            reason = getattr(error, "strerror", None) or error
            raise MediaError(f"the audio is corrupt or cut short ({reason})") from None
        if not total:
            raise MediaError("the audio is empty: it has no samples")

    def _track(self) -> av.AudioStream:
        if not (streams := self._container.streams.audio):
            raise MediaError("the file has no audio track")
        if not streams[0].codec_context:
            raise MediaError("there is no decoder for the audio's codec")
        # A guess from the first frame's bit rate can be far too long.
        if self._container.format.name not in ("mp3", "aac"):
            self._check_length(self.seconds - 1)
        return streams[0]

    def _check_length(self, seconds: float) -> None:
        if seconds > (most := self._most_seconds):
            limit = f"{most / 3600:g} hours" if most > 7200 else f"{most:g} s"
            raise MediaError(f"the audio is longer than the limit of {limit}; split it")

    def _blocks(self) -> Iterator[Samples]:
        resampler, form = av.AudioResampler(), None
        frames: list[av.AudioFrame] = []
        count = 0
        for frame in self._frames():
            # Joined recordings change their form midway.
            if form != (form := (frame.format.name, frame.layout.name, frame.sample_rate)):
                if frame.sample_rate not in _RATES:
                    raise MediaError(f"the audio is corrupt: its rate is {frame.sample_rate} Hz")
                frames += resampler.resample(None)
                resampler = av.AudioResampler("flt", rate=RATE)
            frame.pts = None
            frames += resampler.resample(frame)
            if (count := count + frame.samples) >= frame.sample_rate:
                yield _mixed(frames)
                frames, count = [], 0
        yield _mixed(frames + resampler.resample(None))

    def _frames(self) -> Iterator[av.AudioFrame]:
        failures, reached = 0, None
        for index, packet in enumerate(self._container.demux(self._stream)):
            try:
                frames = packet.decode()
            except av.FFmpegError:
                if (failures := failures + 1) > _SPARED_PACKETS + index // 100:
                    raise
                continue
            for frame in frames:
                reached = (frame.time or 0) + frame.samples / max(frame.sample_rate, 1)
                yield frame
        if reached is not None:
            self._check_whole(reached)
        elif failures:
            raise MediaError("the audio is corrupt: none of it can be decoded")

    def _check_whole(self, reached: float) -> None:
        """Where the file states its length exactly."""
        stream = self._stream
        if self._container.format.name.startswith(("flac", "mov")):
            stated = float((stream.duration or 0) * (stream.time_base or 0))
            if reached < stated - 1:
                problem = f"it ends at {reached:.0f} s of {stated:.0f}"
                raise MediaError(f"the audio is corrupt or cut short: {problem}")


def _mixed(frames: list[av.AudioFrame]) -> Samples:
    parts = [frame.to_ndarray().reshape(frame.samples, -1).mean(axis=1) for frame in frames]
    return np.concatenate([np.empty(0, np.float32), *parts], dtype=np.float32)
