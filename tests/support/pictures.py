"""Seeded pictures and videos, for the processors' tests and for the maker of their fixtures."""

import functools
import io

import numpy as np

# Width and height
SIZES = [
    *[(1, 1), (3, 97), (17, 13), (31, 33), (42, 70), (113, 57), (199, 2), (224, 224), (255, 257)],
    *[(333, 1001), (448, 896), (511, 513), (640, 479), (700, 45), (769, 767), (1023, 341)],
    *[(90, 1601), (1283, 719), (1567, 1043), (2311, 1499)],
]
# Width, height, frames, and frames a second
VIDEOS = [(97, 61, 75, 25), (48, 130, 31, 10), (40, 22, 5, 8), (64, 48, 150, 2)]


@functools.cache
def picture(width, height, seed=0):
    """Slopes, edges and noise: a wrong filter, or a shift by part of a pixel, shows."""
    rng = np.random.default_rng([width, height, seed])
    rows, columns = np.arange(height), np.arange(width)
    blocks = rng.integers(0, 110, (height // 11 + 1, width // 7 + 1, 3), np.uint8)
    pixels = blocks[rows // 11][:, columns // 7] + rng.integers(0, 56, (height, width, 3), np.uint8)
    pixels[..., 0] += (90 * columns // width).astype(np.uint8)
    pixels[..., 1] += (90 * rows // height).astype(np.uint8)[:, None]
    return pixels


def frames(width, height, count):
    return np.stack([picture(width, height, seed) for seed in range(count)])


def samples(tiles):
    """Values from all over the tiles, and each tile's mean."""
    values = np.concatenate([tile.ravel() for tile in tiles])
    places = np.random.default_rng(0).integers(0, len(values), 160)
    return np.concatenate([values[places], [round(tile.mean()) for tile in tiles]]).astype(np.uint8)


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    file.seek(0)
    return file


def filmed(frames, rate, container="mov", codec="png", *, file=None, prepare=None, **options):
    """Lossless, unless a codec is named. The options are the container's."""
    import av

    file = file or io.BytesIO()
    with av.open(file, "w", format=container, container_options=options) as output:
        stream = output.add_stream(codec, rate)
        stream.pix_fmt = "rgb24" if codec == "png" else "yuv420p"
        for number, pixels in enumerate(frames):
            if not number:
                stream.height, stream.width = pixels.shape[:2]
                if prepare:
                    prepare(stream)
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        output.mux(stream.encode())
    file.seek(0)
    return file
