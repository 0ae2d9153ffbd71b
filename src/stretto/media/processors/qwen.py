"""Qwen2-VL to Qwen3.5: one tile in the picture's own shape, placed by M-RoPE; frames in pairs."""

import math
from collections.abc import Iterator

import numpy as np
from PIL import Image

from stretto.core.media import Run, Tile
from stretto.media.clips import Clip
from stretto.media.cutting import Grid, grid_by_area, tile_of
from stretto.media.pictures import Size
from stretto.media.processors.family import Family, Parts, require, starts
from stretto.media.processors.settings import Settings
from stretto.weights.mmproj_keys import LLAMA_CPP, OURS

_START, _END = "<|vision_start|>", "<|vision_end|>"
# The checkpoints allow 16384, but attention in the encoder grows with the square of this.
MOST_TOKENS = 4096
# A long video shrinks its frames down to the first figure, and then takes fewer of them.
_LEAST_PER_PAIR, _MOST_PER_PAIR = 128, 768


class Qwen2(Family):
    placeholder, video_placeholder = "<|image_pad|>", "<|video_pad|>"
    marks = (
        f"{_START}{placeholder}{_END}",
        f"{_START}{video_placeholder}{_END}",
        placeholder,
        video_placeholder,
    )
    least_pixels = 56 * 56
    text_per_frame = 0  # for each pair

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.cell = self.patch * settings.count(LLAMA_CPP + "spatial_merge_size", 2)
        self.area = self.cell**2
        # Unless the file says so, nothing is enlarged past the size that the encoder was made for.
        least = settings.amount(
            LLAMA_CPP + "image_min_pixels", min(self.least_pixels, self.side**2)
        )
        most = settings.amount(LLAMA_CPP + "image_max_pixels", MOST_TOKENS * self.area)
        self.bounds = settings.bounds(least, min(most, MOST_TOKENS * self.area), self.area)
        self.rate = settings.amount(OURS + "video_rate", 2.0)
        self.most_frames = settings.count(OURS + "video_max_frames", 768)
        self.video_bounds = self._video_bounds(least, most)

    def cost(self, size: Size) -> int:
        return math.prod(grid_by_area(size, self.cell, *self.bounds))

    def cut(self, image: Image.Image) -> Parts:
        grid = grid_by_area(image.size, self.cell, *self.bounds)
        yield from _alone(tile_of(self._fitted(image, grid)), grid)

    def sample(self, clip: Clip, room: int) -> Parts:
        indices = starts(clip, max(self._frame_count(clip, room) // 2 * 2, 1))
        pairs = math.ceil(len(indices) / 2)
        grid = self._frame_grid(clip.size, *self.video_bounds, (room - 2) // pairs)
        times = self._times(pairs, 2 / (len(indices) / clip.count * clip.rate))
        yield _START
        for number, tile in enumerate(self._pairs(clip, indices, grid)):
            # The pairs all lie at one text position, which moves on after the last.
            advance = max(*grid, times[-1] + 1) if number == pairs - 1 else 0
            yield Run(tile, math.prod(grid), columns=grid[0], time=times[number], advance=advance)
        yield _END

    def _video_bounds(self, least: float, most: float) -> tuple[float, float]:
        """In pixels of a frame."""
        amount = self.settings.amount
        return amount(OURS + "video_min_pixels", least), amount(OURS + "video_max_pixels", most)

    def _times(self, pairs: int, seconds_each: float) -> list[int]:
        return list(range(pairs))

    def _frame_count(self, clip: Clip, room: int) -> int:
        smallest = math.prod(self._frame_grid(clip.size, 1, math.inf, _LEAST_PER_PAIR))
        require(3 + self.text_per_frame, room)
        pairs = max(1, (room - 2) // (smallest + self.text_per_frame))
        wanted = max(int(clip.count / clip.rate * self.rate), 4)
        return min(wanted, self.most_frames, clip.count, 2 * pairs)

    def _frame_grid(self, size: Size, least: float, most: float, tokens: int) -> Grid:
        tokens = min(tokens, _MOST_PER_PAIR, self.settings.most_tokens or tokens)
        most = min(most, tokens * self.area)
        return grid_by_area(size, self.cell, min(least, most), most)

    def _pairs(self, clip: Clip, indices: list[int], grid: Grid) -> Iterator[Tile]:
        """An odd frame at the end is its own partner."""
        frames = (self._fitted(frame, grid).copy() for frame in clip.frames(indices))
        for first in frames:
            yield tile_of(first, next(frames, first))

    def _fitted(self, image: Image.Image, grid: Grid) -> Image.Image:
        return self.resized(image, (grid[0] * self.cell, grid[1] * self.cell))


class Qwen25(Qwen2):
    """Its positions in time count seconds, and not pairs."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.per_second = settings.amount(OURS + "positions_per_second", 2.0)

    def _times(self, pairs: int, seconds_each: float) -> list[int]:
        # In float32, which decides where transformers rounds down.
        step = np.float32(min(self.per_second * seconds_each, 2**24 / pairs))
        return [int(np.float32(pair) * step) for pair in range(pairs)]


class Qwen3(Qwen2):
    """Each pair of frames is placed like an image, after its time in words."""

    least_pixels = 256 * 256
    text_per_frame = 20

    def sample(self, clip: Clip, room: int) -> Parts:
        count = self._frame_count(clip, room)
        indices = np.linspace(0, clip.count - 1, count).round().astype(int).tolist()
        indices += indices[-1:] * (count % 2)
        grow = max(1, self.cell / min(clip.size))
        size = int(clip.size[0] * grow), int(clip.size[1] * grow)
        least, most = (pixels / len(indices) for pixels in self.video_bounds)
        grid = self._frame_grid(
            size, least, most, room // (len(indices) // 2) - self.text_per_frame
        )
        for number, tile in enumerate(self._pairs(clip, indices, grid)):
            first, second = indices[2 * number : 2 * number + 2]
            yield f"<{(first / clip.rate + second / clip.rate) / 2:.1f} seconds>"
            yield from _alone(tile, grid)

    def _video_bounds(self, least: float, most: float) -> tuple[float, float]:
        """In pixels of all the frames together."""
        return super()._video_bounds(4096, 25_165_824)


def _alone(tile: Tile, grid: Grid) -> Parts:
    yield from (_START, Run(tile, math.prod(grid), columns=grid[0], advance=max(grid)), _END)
