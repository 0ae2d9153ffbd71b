"""Pixtral and Mistral Small: one tile in the picture's own shape, with a token after each row."""

import math

from PIL import Image

from stretto.core.media import Run
from stretto.media.cutting import Grid, grid_by_area, tile_of
from stretto.media.pictures import Size
from stretto.media.processors.family import Family, Parts
from stretto.media.processors.settings import Settings
from stretto.weights.mmproj_keys import LLAMA_CPP

_MOST_PER_FRAME = 256


class Pixtral(Family):
    placeholder = video_placeholder = "[IMG]"
    marks = (placeholder,)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.cell = self.patch * settings.count(LLAMA_CPP + "spatial_merge_size", 1)
        self.edge = settings.count(LLAMA_CPP + "preproc_image_size", self.side)
        self.across = math.ceil(self.edge / self.cell)  # the encoder has no positions beyond
        self.least, self.most = settings.bounds(1, self.across**2)

    def cost(self, size: Size) -> int:
        return math.prod(self._grid(size, self.most))

    def cut(self, image: Image.Image) -> Parts:
        return self._cut(image, self.most)

    def frame_cost(self, size: Size) -> int:
        columns, rows = self._grid(size, min(self.most, _MOST_PER_FRAME))
        return (columns + 1) * rows

    def cut_frame(self, image: Image.Image) -> Parts:
        return self._cut(image, min(self.most, _MOST_PER_FRAME))

    def _cut(self, image: Image.Image, most: float) -> Parts:
        columns, rows = self._grid(image.size, most)
        tile = tile_of(self.resized(image, (columns * self.cell, rows * self.cell)))
        for row in range(rows):
            yield Run(tile, columns, first=row * columns)
            yield "[IMG_BREAK]" if row < rows - 1 else "[IMG_END]"

    def _grid(self, size: Size, most: float) -> Grid:
        shrink = max(1, max(size) / self.edge)
        columns, rows = (max(1, math.ceil(int(length / shrink) / self.cell)) for length in size)
        if not self.least <= columns * rows <= most:
            area = self.cell**2
            columns, rows = grid_by_area(size, self.cell, min(self.least, most) * area, most * area)
            shrink = max(1, max(columns, rows) / self.across)
            columns, rows = max(1, round(columns / shrink)), max(1, round(rows / shrink))
        return columns, rows
