"""LLaVA 1.5 reads one square. LLaVA-NeXT adds a grid of tiles, and reads across them by rows."""

import math

from PIL import Image

from stretto.core.media import Run
from stretto.media.cutting import centred, resized, tile_of, tiles_of
from stretto.media.pictures import Size
from stretto.media.processors.family import Family, Parts
from stretto.media.processors.settings import Settings
from stretto.weights.mmproj_keys import LLAMA_CPP, OURS

_MOST_PADDED = 4096  # on a side; a thin picture would otherwise become a huge square


class Llava(Family):
    placeholder = video_placeholder = "<image>"
    marks = (placeholder, "<video>")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        file = settings.file
        self.length = self.tokens_per_tile(1)
        self.across = math.isqrt(self.length)
        self.shorter = max(settings.count(OURS + "shortest_edge", self.side), self.side)
        self.fit = file.get(OURS + "fit", str, "crop")
        mean = file.get_list(LLAMA_CPP + "image_mean", float, [0.5] * 3)
        self.padding = tuple(int(255 * part) for part in mean)
        # If so, it is the last row of each encoding.
        self.has_newline = bool({"model.image_newline", "v.image_newline"} & file.tensors.keys())
        sides = file.get_list(LLAMA_CPP + "image_grid_pinpoints", int, [])
        if len(sides) % 2 or any(side % self.side or not 0 < side <= 2**13 for side in sides):
            raise file.corrupt(f"{LLAMA_CPP}image_grid_pinpoints are not whole tiles")
        self.canvases = list(zip(sides[1::2], sides[::2], strict=True))

    def cost(self, size: Size) -> int:
        return self._cost(size, self._canvas(size))

    def cut(self, image: Image.Image) -> Parts:
        yield (run := self._overview(image))
        if not (canvas := self._canvas(image.size)):
            return
        inner = self.resized(image, _inside(image.size, canvas))
        tiles = tiles_of(centred(inner, canvas, (0, 0, 0)), self.side)
        columns, rows = self._unpadded(image.size, canvas)
        for row in rows:
            band, within = divmod(row, self.across)
            for number, tile in enumerate(tiles[band]):
                left = number * self.across
                start, end = max(columns.start, left), min(columns.stop, left + self.across)
                if start < end:
                    run = Run(tile, end - start, first=within * self.across + start - left)
                    yield run
            if self.has_newline:
                yield Run(run.tile, 1, first=self.length)

    def frame_cost(self, size: Size) -> int:
        return self.length

    def cut_frame(self, image: Image.Image) -> Parts:
        yield self._overview(image)

    def _overview(self, image: Image.Image) -> Run:
        if self.canvases or self.fit == "stretch":
            image = self.square(image)
        else:
            image = self._middle(self._padded(image) if self.fit == "pad" else image)
        return Run(tile_of(image), self.length)

    def _padded(self, image: Image.Image) -> Image.Image:
        if (longer := max(image.size)) > _MOST_PADDED:
            longer = _MOST_PADDED
            image = self.resized(image, _inside(image.size, (longer, longer)))
        return centred(image, (longer, longer), self.padding)

    def _middle(self, image: Image.Image) -> Image.Image:
        """Scales the shorter side and crops, without computing what would be cropped."""
        width, height = (int(self.shorter * length / min(image.size)) for length in image.size)
        left, top = (width - self.side) // 2, (height - self.side) // 2
        x0, x1 = (x * image.width / width for x in (left, left + self.side))
        y0, y1 = (y * image.height / height for y in (top, top + self.side))
        return resized(image, (self.side, self.side), self.resample, (x0, y0, x1, y1))

    def _canvas(self, size: Size) -> Size | None:
        """The smallest of those that keep most of its pixels, within the flags' bounds."""

        def merit(canvas: Size) -> tuple[int, int, int]:
            scale = min(canvas[0] / size[0], canvas[1] / size[1])
            kept = min(int(size[0] * scale) * int(size[1] * scale), math.prod(size))
            return min(self._cost(size, canvas), least), kept, -math.prod(canvas)

        least, most = self.settings.least_tokens, self.settings.most_tokens or math.inf
        allowed = [canvas for canvas in self.canvases if self._cost(size, canvas) <= most]
        return max(allowed, key=merit, default=None)

    def _cost(self, size: Size, canvas: Size | None) -> int:
        columns, rows = self._unpadded(size, canvas) if canvas else ((), ())
        return self.length + len(rows) * (len(columns) + self.has_newline)

    def _unpadded(self, size: Size, canvas: Size) -> tuple[range, range]:
        """The columns and rows of patches that show the picture."""
        width, height = size
        columns, rows = (length // self.side * self.across for length in canvas)
        if width / height > columns / rows:
            margin = (rows - int(round(height * (columns / width), 7))) // 2
            return range(columns), range(margin, rows - margin)
        margin = (columns - int(round(width * (rows / height), 7))) // 2
        return range(margin, columns - margin), range(rows)


def _inside(size: Size, canvas: Size) -> Size:
    scale = min(canvas[0] / size[0], canvas[1] / size[1])
    return min(math.ceil(size[0] * scale), canvas[0]), min(math.ceil(size[1] * scale), canvas[1])
