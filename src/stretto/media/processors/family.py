"""What all processors share: the order of work, and frames with time stamps as a video."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from PIL import Image

from stretto.core.errors import ContextExceededError
from stretto.core.media import Medium, Run
from stretto.media.clips import Clip, open_clip
from stretto.media.cutting import resized
from stretto.media.pictures import Picture, Size
from stretto.media.processors.settings import Settings
from stretto.weights.mmproj_keys import LLAMA_CPP, OURS

Parts = Iterator[str | Run]

MOST_VIDEO_TOKENS = 10_000
_REMEDY = "raise -c, or lower --image-max-tokens"


class Family(ABC):
    placeholder: str
    video_placeholder: str
    marks: tuple[str, ...]
    resample = Image.Resampling.BICUBIC
    # Without a tokenizer, the text of a video is counted as a token for each byte or marker.
    text_per_frame = 16

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.side = settings.count(LLAMA_CPP + "image_size")
        self.patch = settings.count(LLAMA_CPP + "patch_size")
        resample = settings.file.get(OURS + "resample", int, self.resample)
        if resample not in list(Image.Resampling):
            raise settings.file.corrupt(f"{OURS}resample is {resample}")
        self.resample = Image.Resampling(resample)

    def image(self, data: BinaryIO, room: int) -> Medium:
        picture = Picture(data)
        require(self.cost(picture.size), room)
        return _joined(self.cut(picture.decode()))

    def video(self, data: BinaryIO, room: int) -> Medium:
        with open_clip(data) as clip:
            return _joined(self.sample(clip, min(room, MOST_VIDEO_TOKENS)))

    @abstractmethod
    def cost(self, size: Size) -> int:
        """The tokens in the runs of such an image."""

    @abstractmethod
    def cut(self, image: Image.Image) -> Parts: ...

    def frame_cost(self, size: Size) -> int:
        return self.cost(size)

    def cut_frame(self, image: Image.Image) -> Parts:
        return self.cut(image)

    def sample(self, clip: Clip, room: int) -> Parts:
        """For a family that was not trained on video."""
        indices = middles(clip, self.frames_within(room, clip, frames_for(clip, 4, 32)))
        for number, (index, frame) in enumerate(zip(indices, clip.frames(indices), strict=True)):
            yield "\n" * (number > 0) + f"{clock(index / clip.rate)} "
            yield from self.cut_frame(frame)

    def frames_within(self, room: int, clip: Clip, wanted: int, text: int = 0) -> int:
        each = self.frame_cost(clip.size) + self.text_per_frame
        require(each + text, room)
        return max(1, min(wanted, clip.count, (room - text) // each))

    def resized(self, image: Image.Image, size: Size) -> Image.Image:
        return resized(image, size, self.resample)

    def square(self, image: Image.Image) -> Image.Image:
        return self.resized(image, (self.side, self.side))

    def tokens_per_tile(self, merge: int) -> int:
        """Of a square one, whose patches are merged so many to a side."""
        merge = self.settings.count(LLAMA_CPP + "projector.scale_factor", merge)
        if not (across := self.side // self.patch // merge):
            raise self.settings.file.corrupt(f"{LLAMA_CPP}image_size is too small for its patches")
        return across**2


def require(tokens: int, room: int) -> None:
    if tokens > room:
        raise ContextExceededError(tokens, max(room, 0), remedy=_REMEDY, exact=False)


def frames_for(clip: Clip, least: int, most: int) -> int:
    """One a second."""
    return min(max(round(clip.count / clip.rate), least), most)


def starts(clip: Clip, count: int) -> list[int]:
    """The first frame of each of so many equal parts."""
    return [part * clip.count // count for part in range(count)]


def middles(clip: Clip, count: int) -> list[int]:
    return [(2 * part + 1) * clip.count // (2 * count) for part in range(count)]


def clock(seconds: float) -> str:
    return f"{int(seconds // 60):02}:{int(seconds % 60):02}"


def _joined(parts: Iterable[str | Run]) -> Medium:
    """Neighbouring texts become one, since a token can span them."""
    medium: list[str | Run] = []
    for part in parts:
        if isinstance(part, str) and medium and isinstance(medium[-1], str):
            medium[-1] += part
        else:
            medium.append(part)
    return tuple(medium)
