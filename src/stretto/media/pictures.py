"""Picture files, as upright 8-bit RGB."""

import functools
import importlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from stretto.core.display import in_units
from stretto.core.errors import first_line
from stretto.media.errors import MediaError

Size = tuple[int, int]  # width, height

MOST_PIXELS = 80_000_000
MOST_SIDE = 65_535
MOST_BYTES = 256 * 2**20  # some decoders read the whole file into memory

# Editors put their drawing or a printer's profile in a PNG, and Pillow would stop at 1 MiB.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 16 * 2**20)

# Pillow has many more, which are rarely used and less tried; one runs Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Picture:
    """A file whose header has been read and checked. Its pixels are not decoded until asked for."""

    def __init__(self, data: BinaryIO) -> None:
        self.file = _open(data)
        check_size(self.file.size)
        width, height = self.file.size
        # Pillow turns a TIFF itself, and would decode a PNG to look for EXIF after its pixels.
        turned = "exif" in self.file.info and _orientation(self.file) >= 5
        self.size: Size = (height, width) if turned else (width, height)

    def decode(self) -> Image.Image:
        with decoding():
            check_size(self.file.size)  # a later frame of a GIF can enlarge it
            self.file.load()
            image = _over_white(_in_8_bits(self.file))
            turn = _TURNS.get(_orientation(self.file))
            return image if turn is None else image.transpose(turn)


def check_size(size: Size) -> None:
    width, height = size
    if width * height > MOST_PIXELS or max(size) > MOST_SIDE:
        raise _too_large(f"{width} x {height} pixels")


@contextmanager
def decoding() -> Iterator[None]:
    """On bad files, Pillow's plugins raise almost anything."""
    try:
        yield
    except (MediaError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise _too_large("too many pixels") from None
    except Exception as error:
        raise MediaError(f"the image is corrupt or cut short ({first_line(error)})") from None


def _too_large(amount: str) -> MediaError:
    limit = f"{MOST_PIXELS // 10**6} million pixels, and {MOST_SIDE} on a side"
    return MediaError(f"it has {amount}; the limit is {limit}")


def _open(data: BinaryIO) -> Image.Image:
    if not (length := data.seek(0, io.SEEK_END)):
        raise MediaError("the file is empty")
    if length > MOST_BYTES:
        raise MediaError(f"the image is larger than the limit of {in_units(MOST_BYTES)}")
    data.seek(0)
    start = data.read(64)
    is_heic = start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS and b"avif" not in start
    if is_heic and not _reads_heic():
        raise MediaError("HEIC needs a decoder: run `pip install pillow-heif`, or send a JPEG")
    with decoding():
        try:
            return Image.open(data, formats=("HEIF",) if is_heic else _FORMATS)
        except UnidentifiedImageError:
            what = "a web page or SVG," if start.lstrip().startswith(b"<") else "corrupt, or"
            raise MediaError(
                f"the file is {what} not a JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC image"
            ) from None


@functools.cache
def _reads_heic() -> bool:
    try:
        importlib.import_module("pillow_heif").register_heif_opener()
    except ImportError:
        return False
    return True


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers show a picture whose EXIF is broken
        return 1


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Pillow scales deep colour itself, but would clip deep grey."""
    if not image.mode.startswith(("I", "F")):
        return image
    given = np.asarray(image)
    values = np.nan_to_num(given.astype(np.float32), copy=False, posinf=0, neginf=0)
    black, white = 0.0, 1.0 if image.mode == "F" else 65535.0
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample) == (12,):
        white = 4095.0
    if values.min() < black or values.max() > white:  # measurements, with no agreed range
        black, white = min(black, float(values.min())), float(values.max())
    values -= black
    values *= 255 / (white - black or 1)
    grey = np.rint(values, out=values).astype(np.uint8)
    if "transparency" in image.info:
        grey[given == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _over_white(image: Image.Image) -> Image.Image:
    # Windows leaves the alpha of a screenshot at zero, and browsers then ignore it.
    is_unused = image.format == "BMP" and image.mode == "RGBA" and not image.getbbox()
    if is_unused or not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    layer = image if image.mode == "RGBA" else image.convert("RGBA")
    flat = Image.new("RGB", image.size, "white")
    flat.paste(layer, mask=layer)
    return flat
