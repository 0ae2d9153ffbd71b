"""Moving pictures, whatever their kind of file."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import BinaryIO, Protocol

from PIL import Image

from stretto.media.errors import MediaError
from stretto.media.pictures import Picture, Size, decoding

# An animation cannot seek, so all of it is decoded.
MOST_ANIMATED_FRAMES = 10_000
MOST_ANIMATED_PIXELS = 10**9
_ANIMATIONS = (b"GIF8", b"\x89PNG")


class Clip(Protocol):
    """Frames at an even rate. If the file's rate varies, frame i is what shows at i / rate."""

    size: Size
    count: int
    rate: float  # frames a second

    def frames(self, indices: Iterable[int]) -> Iterator[Image.Image]:
        """One at a time, each valid until the next. The indices do not decrease."""


@contextmanager
def open_clip(data: BinaryIO) -> Iterator[Clip]:
    start = data.read(12)
    if not start:
        raise MediaError("the file is empty")
    if start.startswith(_ANIMATIONS) or start[8:] == b"WEBP":
        yield _Animation(data)
        return
    try:
        from stretto.media.video import Video
    except ImportError as error:
        if error.name != "av":
            raise
        from stretto.core.extras import needs_extra

        raise MediaError(needs_extra("video", "video")) from None
    with closing(Video(data)) as video:
        yield video


class _Animation:
    def __init__(self, data: BinaryIO) -> None:
        self._data = data
        picture = Picture(data)
        self.size = picture.size
        with decoding():
            self._ends = list(itertools.accumulate(_milliseconds(picture.file)))
        self.count = len(self._ends)
        self.rate = 1000 * self.count / self._ends[-1]

    def frames(self, indices: Iterable[int]) -> Iterator[Image.Image]:
        picture = Picture(self._data)
        for index in indices:
            with decoding():
                picture.file.seek(bisect.bisect(self._ends, (index + 0.5) * 1000 / self.rate))
            yield picture.decode()


def _milliseconds(file: Image.Image) -> Iterator[float]:
    """How long each frame shows."""
    count = getattr(file, "n_frames", 1)
    for index in range(count):
        file.seek(index)
        if count > MOST_ANIMATED_FRAMES or count * file.width * file.height > MOST_ANIMATED_PIXELS:
            raise MediaError(
                f"the animation has {count} frames of {file.width} x {file.height}; the limit is "
                f"{MOST_ANIMATED_FRAMES} frames and {MOST_ANIMATED_PIXELS // 10**6} million pixels "
                "in all, so send it as a video"
            )
        file.load()
        duration = file.info.get("duration", 0)
        yield duration if duration > 10 else 100  # as browsers play it
