"""Video files through PyAV, holding only a frame or two at a time."""

import math
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import av
from PIL import Image

from stretto.media.containers import open_container
from stretto.media.errors import MediaError
from stretto.media.pictures import MOST_PIXELS, check_size

MOST_SECONDS = 120.0  # of work on one file
_USUAL_RATE = 25.0
_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,ivf,h264,hevc"
_DESCRIBED = "an MP4, MOV, WebM, MKV, AVI, MPEG, FLV, Ogg, WMV or GIF video"
_TURNS = {
    90: Image.Transpose.ROTATE_90,
    180: Image.Transpose.ROTATE_180,
    270: Image.Transpose.ROTATE_270,
}


class _Timed(NamedTuple):
    seconds: float  # since the first frame
    frame: av.VideoFrame


class Video:
    """A `Clip`."""

    def __init__(self, data: BinaryIO) -> None:
        self._data, self._deadline = data, time.monotonic() + MOST_SECONDS
        self._origin: int | None = None  # the first frame's time stamp
        self._stride = 1.0  # the most seconds seen to pass without a key frame
        self._container = self._open()
        try:
            with _reading():
                self._inspect()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._container.close()

    def frames(self, indices: Iterable[int]) -> Iterator[Image.Image]:
        for index in indices:
            with _reading():
                frame = self._frame_at((index + 0.499) / self.rate)
                width, height = self._stored_size
                image = Image.fromarray(
                    frame.to_ndarray(format="rgb24", width=width, height=height)
                )
            yield image if self._turn is None else image.transpose(self._turn)

    def _open(self) -> av.container.InputContainer:
        return open_container(self._data, _FORMATS, _DESCRIBED, max_pixels=str(MOST_PIXELS))

    def _inspect(self) -> None:
        cover = av.stream.Disposition.attached_pic
        streams = [each for each in self._container.streams.video if not each.disposition & cover]
        if not streams:
            raise MediaError("the file has no video track")
        self._index = streams[0].index
        stream = self._stream
        if not stream.codec_context:
            raise MediaError("there is no decoder for the video's codec")
        check_size((stream.width, stream.height))
        self.rate = float(stream.average_rate or stream.guessed_rate or _USUAL_RATE)
        self._tick = float(stream.time_base or 1)
        start, self._stated = stream.start_time, _stated_seconds(stream)
        if not (seconds := self._stated):
            seconds = self._measure()
            self._reopen()
        self._start()
        if start is not None and self._origin is not None:
            # A recording may begin with frames that lack their key frame.
            seconds -= max(0, self._origin - start) * self._tick
        self.count = max(1, round(seconds * self.rate))
        first = self._shown.frame
        self._stored_size = width, height = first.width, first.height
        check_size(self._stored_size)
        angle = round(first.rotation / 90) * 90 % 360
        self._turn = _TURNS.get(angle)
        self.size = (height, width) if angle % 180 else (width, height)

    @property
    def _stream(self) -> av.VideoStream:
        stream = self._container.streams[self._index]
        assert isinstance(stream, av.VideoStream)
        return stream

    def _measure(self) -> float:
        """Recorders that stream their output write no duration. This reads, but does not decode."""
        count, first, last = 0, math.inf, -math.inf
        for packet in self._packets():
            count += packet.size > 0
            if packet.pts is not None:
                first, last = min(first, packet.pts), max(last, packet.pts)
        if last > first and count > 1:
            self.rate = (count - 1) / ((last - first) * self._tick)
        return count / self.rate

    def _reopen(self) -> None:
        self.close()
        self._container = self._open()

    def _start(self) -> None:
        context = self._stream.codec_context
        context.thread_type = "AUTO"
        context.options = {"max_pixels": str(MOST_PIXELS)}
        if not self._resume(after_seek=False, by=math.inf):
            raise MediaError("the video is corrupt: none of its frames can be decoded")

    def _resume(self, after_seek: bool, by: float) -> bool:
        """Decodes from where the file is, if its next frame is not too late."""
        self._decoded = self._decode(after_seek)
        first = next(self._decoded, None)
        if first is None or first.seconds > by:
            return False
        self._shown, self._next = first, next(self._decoded, None)
        return True

    def _packets(self) -> Iterator["av.Packet[av.VideoStream]"]:
        for packet in self._container.demux(self._stream):
            if time.monotonic() > self._deadline:
                raise MediaError(
                    f"decoding the video took longer than the limit of {MOST_SECONDS:g} s; "
                    "shorten it, or lower its resolution"
                )
            yield packet

    def _decode(self, skips_to_key: bool) -> Iterator[_Timed]:
        seconds, key = -1 / self.rate, None
        for packet in self._packets():
            if skips_to_key := skips_to_key and not packet.is_keyframe:
                continue
            for frame in packet.decode():
                if seconds < 0 and self._origin is None:
                    self._origin = frame.pts
                if frame.pts is None or self._origin is None:
                    seconds += 1 / self.rate
                else:
                    seconds = (frame.pts - self._origin) * self._tick
                key = seconds if key is None or frame.key_frame else key
                self._stride = max(self._stride, seconds - key)
                yield _Timed(seconds, frame)

    def _frame_at(self, seconds: float) -> av.VideoFrame:
        # A seek goes back to a key frame, so it only pays if one lies between here and there.
        if self._next and self._origin is not None and seconds - self._next.seconds > self._stride:
            self._seek(self._origin, seconds)
        while self._next and self._next.seconds <= seconds:
            self._shown, self._next = self._next, next(self._decoded, None)
        last, frame = self._shown
        end = last + (frame.duration or 0) * self._tick
        if not self._next and self._stated and seconds > end + 1:
            raise MediaError(
                f"the video is cut short: it ends at {end:.0f} s of {self._stated:.0f}"
            )
        return frame

    def _seek(self, origin: int, seconds: float) -> None:
        """Files without an index land late, so go further back until it is early enough."""
        margin = 0.0
        while margin < seconds:
            try:
                self._container.seek(
                    origin + int((seconds - margin) / self._tick), stream=self._stream
                )
                if self._resume(after_seek=True, by=seconds):
                    return
            except av.FFmpegError:
                break
            margin = max(self._stride, 2 * margin)
        self._stride = max(self._stride, seconds)
        self._reopen()
        self._start()


def _stated_seconds(stream: av.VideoStream) -> float:
    """The length of the track. That of the container may be the sound's, or a guess."""
    if stream.duration and stream.time_base:
        return max(0.0, float(stream.duration * stream.time_base))
    # Matroska has a tag instead, which gives the time at which the track ends.
    if tag := re.fullmatch(r"(\d{1,4}):(\d\d):(\d\d\.?\d*)", stream.metadata.get("DURATION", "")):
        start = float((stream.start_time or 0) * (stream.time_base or 0))
        return max(0.0, int(tag[1]) * 3600 + int(tag[2]) * 60 + float(tag[3]) - start)
    return 0.0


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, ValueError, OverflowError) as error:
        reason = getattr(error, "strerror", None) or error
        raise MediaError(f"the video is corrupt or cut short ({reason})") from None
