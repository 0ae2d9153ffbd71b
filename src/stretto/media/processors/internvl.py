"""InternVL: the grid of tiles that is nearest to the picture's shape, then an overview."""

import math

from PIL import Image

from stretto.core.media import Run
from stretto.media.clips import Clip
from stretto.media.cutting import Grid, tile_of, tiles_of
from stretto.media.pictures import Size
from stretto.media.processors.family import Family, Parts, frames_for, middles
from stretto.media.processors.settings import Settings
from stretto.weights.mmproj_keys import LLAMA_CPP

_MOST_TILES = 128


class InternVL(Family):
    placeholder = video_placeholder = "<IMG_CONTEXT>"
    marks = (placeholder, "<image>", "<video>")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.length = self.tokens_per_tile(2)
        least = settings.count(LLAMA_CPP + "preproc_min_tiles", 1, _MOST_TILES)
        most = settings.count(LLAMA_CPP + "preproc_max_tiles", 12, _MOST_TILES)
        if settings.least_tokens > self.length:  # the overview counts too
            least = max(2, math.ceil(settings.least_tokens / self.length) - 1)
        most = settings.most_tokens // self.length - 1 if settings.most_tokens else max(least, most)
        most = min(max(most, 1), _MOST_TILES)
        self.grids = [
            (columns, tiles // columns)
            for tiles in range(min(least, most), most + 1)
            for columns in range(1, tiles + 1)
            if tiles % columns == 0
        ]

    def cost(self, size: Size) -> int:
        tiles = math.prod(self._grid(size))
        return (tiles + (tiles > 1)) * self.length

    def cut(self, image: Image.Image) -> Parts:
        columns, rows = self._grid(image.size)
        yield "<img>"
        if columns * rows > 1:
            whole = self.resized(image, (columns * self.side, rows * self.side))
            yield from (
                Run(tile, self.length) for row in tiles_of(whole, self.side) for tile in row
            )
        yield from (self._overview(image), "</img>")

    def frame_cost(self, size: Size) -> int:
        return self.length

    def sample(self, clip: Clip, room: int) -> Parts:
        indices = middles(clip, self.frames_within(room, clip, frames_for(clip, 8, 32)))
        for number, frame in enumerate(clip.frames(indices), 1):
            yield "\n" * (number > 1) + f"Frame{number}: <img>"
            yield from (self._overview(frame), "</img>")

    def _overview(self, image: Image.Image) -> Run:
        return Run(tile_of(self.square(image)), self.length)

    def _grid(self, size: Size) -> Grid:
        """Of two with the same shape, the larger is taken if the picture fills half of it."""
        best, best_misfit = (1, 1), math.inf
        for columns, rows in self.grids:
            misfit = abs(size[0] / size[1] - columns / rows)
            fills = 2 * math.prod(size) > columns * rows * self.side**2
            if misfit < best_misfit or (misfit == best_misfit and fills):
                best, best_misfit = (columns, rows), misfit
        return best
