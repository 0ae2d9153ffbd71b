"""Samples to a sound file that can be played while it is still being written."""

from collections.abc import Iterator
from typing import NamedTuple, Self

from stretto.core.errors import UnsupportedError
from stretto.media.audio.spectrogram import Samples

try:
    import av
except ModuleNotFoundError:
    from stretto.core.extras import needs_extra

    raise UnsupportedError(needs_extra("writing sound", "audio")) from None

RATE = 24_000  # OpenAI's, which raw samples have no header to correct

_SLOWEST_TEMPO = 0.5  # of one filter


class _Format(NamedTuple):
    container: str
    codec: str
    bit_rate: int = 0


_FORMATS = {
    "mp3": _Format("mp3", "libmp3lame", 64_000),
    "opus": _Format("ogg", "libopus", 48_000),
    "aac": _Format("adts", "aac", 64_000),
    "flac": _Format("flac", "flac"),
    "wav": _Format("wav", "pcm_s16le"),
    "pcm": _Format("s16le", "pcm_s16le"),
}
# By default, Ogg holds back a second of sound, and WAV has a chunk that simple readers trip on.
_OPTIONS = {"flush_packets": "1", "page_duration": "100000", "fflags": "+bitexact"}


class _Outbox:
    """A file that cannot seek, so that no header is left to be filled in later."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> None:
        self._parts.append(data)

    def take(self) -> bytes:
        data, self._parts = b"".join(self._parts), []
        return data


class Encoder:
    """For one channel. `speed` changes the tempo and keeps the pitch."""

    def __init__(self, kind: str, rate: int, speed: float = 1.0) -> None:
        chosen, self._rate, self._outbox = _FORMATS[kind], rate, _Outbox()
        self._filters = _filters(rate, speed)
        self._file = av.open(self._outbox, "w", chosen.container, container_options=_OPTIONS)
        stream = self._file.add_stream(chosen.codec, RATE, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.bit_rate, self._stream, self._written = chosen.bit_rate, stream, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def feed(self, samples: Samples) -> bytes:
        """The file's next bytes, which may be none."""
        if len(samples):
            frame = av.AudioFrame.from_ndarray(samples.clip(-1, 1)[None], "flt", "mono")
            frame.sample_rate = self._rate
            self._encode(frame)
        return self._outbox.take()

    def finish(self) -> bytes:
        self._encode(None)
        self._file.mux(self._stream.encode(None))
        self._file.close()
        return self._outbox.take()

    def _encode(self, frame: av.AudioFrame | None) -> None:
        self._filters.push(frame)
        for filtered in self._filtered():
            filtered.pts, self._written = self._written, self._written + filtered.samples
            self._file.mux(self._stream.encode(filtered))

    def _filtered(self) -> Iterator[av.AudioFrame]:
        while True:
            try:
                frame = self._filters.pull()
            except (BlockingIOError, EOFError):
                return
            assert isinstance(frame, av.AudioFrame)
            yield frame


def _filters(rate: int, speed: float) -> av.filter.Graph:
    graph = av.filter.Graph()
    tempos = [speed] if speed >= _SLOWEST_TEMPO else [_SLOWEST_TEMPO, speed / _SLOWEST_TEMPO]
    graph.link_nodes(
        graph.add("abuffer", f"sample_rate={rate}:sample_fmt=flt:channel_layout=mono"),
        *(graph.add("atempo", str(tempo)) for tempo in tempos if tempo != 1),
        graph.add("aformat", f"sample_rates={RATE}:sample_fmts=s16"),
        graph.add("abuffersink"),
    ).configure()
    return graph
