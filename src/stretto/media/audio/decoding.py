"""Sound files through PyAV, a second at a time. Importing this names the extra if it is missing."""

from collections.abc import Iterator
from typing import BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from stretto.core.errors import UnsupportedError
from stretto.media.audio.spectrogram import RATE, Samples
from stretto.media.errors import MediaError

try:
    import av
except ModuleNotFoundError:
    from stretto.core.extras import needs_extra

    raise UnsupportedError(needs_extra("reading sound", "audio")) from None

from stretto.media.containers import open_container

_FORMATS = "wav,w64,aiff,caf,au,mp3,aac,flac,ogg,mov,matroska,amr,asf,avi,mpeg,mpegts,flv"
_DESCRIBED = "WAV, MP3, FLAC, Ogg, M4A, MP4, WebM, AAC, AIFF, CAF, AMR or WMA audio"
_RATES = range(1000, 768_001)
_MOST_CHANNELS = 64  # FFmpeg's
_LOUDEST = 1000  # times full scale, which no recorder reaches
_SPARED_PACKETS = 4  # that fail to decode, plus one in a hundred: tags and cuts make a few
_SPARED_SECONDS = 1  # that may be missing where a file states its length exactly
_LEAST_GAP = 0.2  # seconds; a recorder's clock jitters by less
_OPPOSED = -0.7  # a correlation with the loudest channel that microphones in a room do not have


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
    """Iterating gives the first audio track, as one channel at `RATE`."""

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
                self._check_scale(block)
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
            self._check_length(self.seconds - _SPARED_SECONDS)
        return streams[0]

    def _check_length(self, seconds: float) -> None:
        if seconds > (most := self._most_seconds):
            limit = f"{most / 3600:g} hours" if most > 7200 else f"{most:g} s"
            raise MediaError(f"the audio is longer than the limit of {limit}; split it")

    def _check_scale(self, block: Samples) -> None:
        """A model makes nonsense of floats that have kept the scale of integers."""
        is_raw = self._stream.codec_context.name.startswith("pcm_f")
        if is_raw and (peak := np.abs(block).max(initial=0)) > _LOUDEST:
            raise MediaError(f"the audio's samples reach {peak:.0f}; scale them to within -1 and 1")

    def _blocks(self) -> Iterator[Samples]:
        resampler, form = av.AudioResampler(), None
        frames: list[av.AudioFrame] = []
        count = 0
        for gap, frame in self._frames_after_gaps():
            # Joined recordings change their form midway.
            if form != (form := (frame.format.name, frame.layout.name, frame.sample_rate)) or gap:
                yield _mixed(frames + resampler.resample(None))
                for done in range(0, gap, RATE):
                    yield np.zeros(min(gap - done, RATE), np.float32)
                resampler, frames, count = av.AudioResampler("flt", rate=RATE), [], 0
            frame.pts = None
            frames += resampler.resample(frame)
            if (count := count + frame.samples) >= frame.sample_rate:
                yield _mixed(frames)
                frames, count = [], 0
        yield _mixed(frames + resampler.resample(None))

    def _frames_after_gaps(self) -> Iterator[tuple[int, av.AudioFrame]]:
        """A track may begin late or pause. Without that silence, subtitles would come early."""
        kind, stream = self._container.format.name, self._stream
        reached = origin = (self._container.start_time or 0) / av.time_base
        for frame in self._frames():
            # A time beyond the stated end is not to be trusted.
            gap = start - reached if (start := frame.time or 0) < origin + self.seconds else 0
            if kind == "flac" and gap > _SPARED_SECONDS:  # it cannot pause
                raise MediaError(f"the audio is corrupt from {reached:.0f} s to {start:.0f} s")
            reached = max(reached, start + frame.samples / frame.sample_rate)
            yield round(gap * RATE) if gap > _LEAST_GAP else 0, frame
        stated = float((stream.duration or 0) * (stream.time_base or 0))
        if kind.startswith(("flac", "mov")) and reached < stated - _SPARED_SECONDS:
            problem = f"it ends at {reached:.0f} s of {stated:.0f}"
            raise MediaError(f"the audio is corrupt or cut short: {problem}")

    def _frames(self) -> Iterator[av.AudioFrame]:
        failures = count = 0
        for index, packet in enumerate(self._container.demux(self._stream)):
            try:
                frames = packet.decode()
            except av.FFmpegError:
                if (failures := failures + 1) > _SPARED_PACKETS + index // 100:
                    raise
                continue
            count += len(frames)
            yield from map(_checked, frames)
        if failures and not count:
            raise MediaError("the audio is corrupt: none of it can be decoded")


def _checked(frame: av.AudioFrame) -> av.AudioFrame:
    if frame.sample_rate not in _RATES:
        raise MediaError(f"the audio is corrupt: its rate is {frame.sample_rate} Hz")
    if (channels := frame.layout.nb_channels) > _MOST_CHANNELS:
        raise MediaError(f"the audio has {channels} channels, and the limit is {_MOST_CHANNELS}")
    return frame


def _mixed(frames: list[av.AudioFrame]) -> Samples:
    """The mean of the channels. One that is wired the wrong way round would cancel the others."""
    if not frames:
        return np.empty(0, np.float32)
    channels = np.concatenate([frame.to_ndarray().reshape(frame.samples, -1) for frame in frames]).T
    if not np.isfinite(channels).all():
        raise MediaError("the audio is corrupt: some of its samples are not numbers")
    if len(channels) == 1:
        return np.asarray(channels[0], np.float32)
    doubles = np.ascontiguousarray(channels, np.float64)
    doubles[_are_inverted(doubles)] *= -1
    return np.asarray(doubles.mean(axis=0), np.float32)


def _are_inverted(channels: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Never the first, so that the mean keeps its sign from one second to the next."""
    waves = channels - channels.mean(axis=1, keepdims=True)
    powers = np.square(waves).sum(axis=1)
    shared = (waves * waves[powers.argmax()]).sum(axis=1)
    opposed = shared < _OPPOSED * np.sqrt(powers * powers.max())
    return np.asarray(opposed != opposed[0])
