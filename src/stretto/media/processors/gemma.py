"""Gemma 3 squeezes a picture into a square; Gemma 4 scales it to fill a budget of tokens."""

import math

from PIL import Image

from stretto.core.media import LONGEST_BLOCK, Run
from stretto.media.clips import Clip
from stretto.media.cutting import Grid, tile_of, within
from stretto.media.pictures import Size
from stretto.media.processors.family import Family, Parts, clock, starts
from stretto.media.processors.settings import Settings
from stretto.weights.mmproj_keys import LLAMA_CPP, OURS


class Gemma3(Family):
    placeholder = video_placeholder = "<image_soft_token>"
    marks = ("<start_of_image>",)
    resample = Image.Resampling.BILINEAR

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.length = self.tokens_per_tile(4)

    def cost(self, size: Size) -> int:
        return self.length

    def cut(self, image: Image.Image) -> Parts:
        run = Run(tile_of(self.square(image)), self.length, both_ways=True)
        yield from ("\n\n<start_of_image>", run, "<end_of_image>\n\n")


class Gemma4(Family):
    placeholder, video_placeholder = "<|image|>", "<|video|>"
    marks = (placeholder, video_placeholder)
    text_per_frame = 12

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.cell = self.patch * settings.count(LLAMA_CPP + "projector.scale_factor", 3)
        self.tokens = int(settings.bounds(1, settings.count(OURS + "image_tokens", 280))[1])
        per_frame = settings.count(OURS + "video_frame_tokens", 70)
        self.frame_tokens = min(per_frame, settings.most_tokens or per_frame)
        self.most_frames = settings.count(OURS + "video_max_frames", 32)
        # The small sizes, which are those with embeddings for each layer, read images causally.
        is_small = settings.language.get("gemma4.embedding_length_per_layer_input", int, 0) > 0
        self.both_ways = settings.file.get(OURS + "both_ways", bool, not is_small)
        if self.both_ways:
            self.tokens = min(self.tokens, LONGEST_BLOCK)

    def cost(self, size: Size) -> int:
        return math.prod(self._grid(size, self.tokens))

    def cut(self, image: Image.Image) -> Parts:
        return self._cut(image, self.tokens)

    def frame_cost(self, size: Size) -> int:
        return math.prod(self._grid(size, self.frame_tokens))

    def sample(self, clip: Clip, room: int) -> Parts:
        indices = starts(clip, self.frames_within(room, clip, self.most_frames))
        for number, (index, frame) in enumerate(zip(indices, clip.frames(indices), strict=True)):
            yield " " * (number > 0) + f"{clock(index / clip.rate)} "
            yield from self._cut(frame, self.frame_tokens)

    def _cut(self, image: Image.Image, tokens: int) -> Parts:
        columns, rows = self._grid(image.size, tokens)
        tile = tile_of(self.resized(image, (columns * self.cell, rows * self.cell)))
        yield from ("<|image>", Run(tile, columns * rows, both_ways=self.both_ways), "<image|>")

    def _grid(self, size: Size, tokens: int) -> Grid:
        width, height = size
        scale = math.sqrt(tokens * self.cell**2 / (width * height))
        columns, rows = int(scale * width / self.cell), int(scale * height / self.cell)
        return within((columns, rows), tokens)
