"""The ways to size a picture and cut it into tiles, which the families share."""

import math

import numpy as np
from PIL import Image

from stretto.core.media import Tile
from stretto.media.pictures import Size

Grid = tuple[int, int]  # columns, rows
Colour = tuple[int, ...]
Box = tuple[float, float, float, float]  # left, top, right, bottom


def resized(
    image: Image.Image, size: Size, resample: Image.Resampling, box: Box | None = None
) -> Image.Image:
    """Across and then down, as torchvision does: each pass rounds, so the order shows."""
    if box is None and image.size == size:
        return image
    left, top, right, bottom = box or (0, 0, *image.size)
    if image.height > 100 * image.width and image.height > size[1]:
        # Widening so many rows first could take a gigabyte.
        image = image.resize((image.width, size[1]), resample, (0, top, image.width, bottom))
        top, bottom = 0, size[1]
    if (left, right, image.width) != (0, size[0], size[0]):
        image = image.resize((size[0], image.height), resample, (left, 0, right, image.height))
    if (top, bottom, image.height) != (0, size[1], size[1]):
        image = image.resize(size, resample, (0, top, size[0], bottom))
    return image


def tile_of(*frames: Image.Image) -> Tile:
    return Tile(np.stack([np.asarray(frame) for frame in frames]))


def tiles_of(image: Image.Image, side: int) -> list[list[Tile]]:
    """By row and column."""
    return [
        [tile_of(image.crop((x, y, x + side, y + side))) for x in range(0, image.width, side)]
        for y in range(0, image.height, side)
    ]


def centred(image: Image.Image, size: Size, colour: Colour) -> Image.Image:
    canvas = Image.new("RGB", size, colour)
    canvas.paste(image, ((size[0] - image.width) // 2, (size[1] - image.height) // 2))
    return canvas


def grid_by_area(size: Size, cell: int, least: float, most: float) -> Grid:
    """The nearest grid of square cells, scaled if it would have too few or too many pixels."""
    width, height = size
    columns, rows = round(width / cell), round(height / cell)
    if columns * rows * cell**2 > most:
        shrink = math.sqrt(height * width / most)
        columns, rows = math.floor(width / shrink / cell), math.floor(height / shrink / cell)
    elif columns * rows * cell**2 < least:
        grow = math.sqrt(least / (height * width))
        columns, rows = math.ceil(width * grow / cell), math.ceil(height * grow / cell)
    return within((columns, rows), int(most / cell**2))


def within(grid: Grid, cells: int) -> Grid:
    """At least one cell each way, and no more than so many, whatever rounding has done."""
    columns, rows = max(grid[0], 1), max(grid[1], 1)
    while columns * rows > max(cells, 1):
        columns, rows = (columns - 1, rows) if columns > rows else (columns, rows - 1)
    return columns, rows
