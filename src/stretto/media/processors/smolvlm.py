"""SmolVLM and Idefics3: tiles marked with their row and column, then an overview."""

import math
from datetime import timedelta

import numpy as np
from PIL import Image

from stretto.core.media import Run
from stretto.media.clips import Clip
from stretto.media.cutting import Grid, tile_of, tiles_of
from stretto.media.pictures import Size
from stretto.media.processors.family import Family, Parts, clock
from stretto.media.processors.settings import Settings
from stretto.weights.mmproj_keys import LLAMA_CPP, OURS

_AROUND = "<fake_token_around_image>"
_MOST_ACROSS = 6  # the vocabulary has markers for so many rows and columns
_MOST_EDGE = 4096
_INTRODUCTION = "You are provided the following series of {} frames from a {} [H:MM:SS] video.\n"
_UNITS = (
    *("", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen"),
    *("eighteen", "nineteen"),
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")


class SmolVLM(Family):
    placeholder = video_placeholder = "<image>"
    marks = ("<image>", "<video>")
    resample = Image.Resampling.LANCZOS
    text_per_frame = 24

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.length = self.tokens_per_tile(2)
        self.edge = min(settings.count(LLAMA_CPP + "preproc_image_size", 4 * self.side), _MOST_EDGE)
        self.splits = settings.file.get(OURS + "splits", bool, True)
        self.rate = settings.amount(OURS + "video_rate", 1.0)
        self.most_frames = min(settings.count(OURS + "video_max_frames", 64), 99)

    def cost(self, size: Size) -> int:
        return self._cost(size, self._edge(size))

    def cut(self, image: Image.Image) -> Parts:
        edge = self._edge(image.size)
        columns, rows = self._grid(image.size, edge)
        image = self.resized(image, _with_longest(image.size, edge))
        if columns * rows > 1:
            image = self.resized(image, (columns * self.side, rows * self.side))
            for row, tiles in enumerate(tiles_of(image, self.side), 1):
                for column, tile in enumerate(tiles, 1):
                    yield from (f"{_AROUND}<row_{row}_col_{column}>", Run(tile, self.length))
                yield "\n"
            yield "\n"
        yield from self._overview(image)

    def frame_cost(self, size: Size) -> int:
        return self.length

    def sample(self, clip: Clip, room: int) -> Parts:
        seconds = clip.count / clip.rate
        wanted = min(round(self.rate * seconds), self.most_frames)
        count = self.frames_within(room, clip, wanted, text=len(_INTRODUCTION) + 32)
        # A long video loses its first and last second.
        margin = clip.rate if seconds - 2 > self.most_frames * self.rate else 0
        ends = int(margin), min(int(clip.count - margin), clip.count - 1)
        indices = sorted(set(np.linspace(*ends, count, dtype=int).tolist()))
        length = timedelta(seconds=min(int(seconds), 10**9))
        yield _INTRODUCTION.format(_in_words(len(indices)), length)
        for index, frame in zip(indices, clip.frames(indices), strict=True):
            yield f"\nFrame from {clock(index / clip.rate)}:"
            yield from self._overview(self.resized(frame, _with_longest(frame.size, self.side)))
        yield "\n\n"

    def _overview(self, image: Image.Image) -> Parts:
        yield from (
            f"{_AROUND}<global-img>",
            Run(tile_of(self.square(image)), self.length),
            _AROUND,
        )

    def _edge(self, size: Size) -> int:
        """The length that the longer side gets. The flags move it by whole tiles."""
        edge, least, most = self.edge, self.settings.least_tokens, self.settings.most_tokens
        while self._cost(size, edge) < least and edge // self.side < _MOST_ACROSS:
            edge = (edge // self.side + 1) * self.side
        while most and self._cost(size, edge) > most and edge > self.side:
            edge = (edge - 1) // self.side * self.side
        return edge

    def _grid(self, size: Size, edge: int) -> Grid:
        if not self.splits:
            return 1, 1
        width, height = _with_longest(size, edge)
        along = math.ceil(max(width, height) / self.side)
        ratio, longer = width / height, along * self.side
        shorter = int(longer / ratio if width >= height else longer * ratio)
        across = max(1, math.ceil(shorter / self.side))
        return (along, across) if width >= height else (across, along)

    def _cost(self, size: Size, edge: int) -> int:
        tiles = math.prod(self._grid(size, edge))
        return (tiles + (tiles > 1)) * self.length


def _with_longest(size: Size, edge: int) -> Size:
    """The other side is made even."""
    ratio, is_wide = size[0] / size[1], size[0] >= size[1]
    other = int(edge / ratio if is_wide else edge * ratio)
    other = max(other + other % 2, 1)
    return (edge, other) if is_wide else (other, edge)


def _in_words(number: int) -> str:
    if number < len(_UNITS):
        return _UNITS[number]
    return f"{_TENS[number // 10 - 2]}-{_UNITS[number % 10]}".rstrip("-")
