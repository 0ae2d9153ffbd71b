"""Pictures as people have them."""

import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin
from support.pictures import picture, saved

from stretto.media import pictures
from stretto.media.errors import MediaError
from stretto.media.pictures import Picture

FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF"]
WHITE = [255, 255, 255]


def read(file):
    opened = Picture(file)
    image = opened.decode()
    assert (image.mode, image.size) == ("RGB", opened.size)
    return np.asarray(image).astype(int)


def quarters():
    colours = np.uint8([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 220]]])
    return Image.fromarray(colours.repeat(16, 0).repeat(32, 1))


@pytest.mark.parametrize("kind", FORMATS)
def test_formats(kind):
    assert np.abs(read(saved(quarters(), kind)) - quarters()).mean() < 6


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_it_upright(kind, orientation):
    image = quarters()
    exif = image.getexif()
    exif[0x0112] = orientation
    upright = ImageOps.exif_transpose(image)
    assert np.abs(read(saved(image, kind, exif=exif.tobytes())) - upright).mean() < 6


def test_broken_exif_is_ignored():
    assert read(saved(quarters(), "PNG", exif=b"Exif\0\0nonsense")).shape == (32, 64, 3)


def test_transparency_is_over_white():
    colour = Image.fromarray(np.uint8([[[9, 9, 9, 0], [0, 100, 0, 128], [1, 2, 3, 255]]]))
    for kind in "PNG", "TIFF", "WEBP":
        flat = read(saved(colour, kind, lossless=True))
        assert flat.tolist() == [[WHITE, [127, 177, 127], [1, 2, 3]]]
    grey = Image.fromarray(np.uint8([[[0, 0], [7, 255]]]))
    assert read(saved(grey)).tolist() == [[WHITE, [7, 7, 7]]]
    keyed = Image.fromarray(np.uint8([[[1, 2, 3], [4, 5, 6]]]))
    assert read(saved(keyed, transparency=(1, 2, 3))).tolist() == [[WHITE, [4, 5, 6]]]


@pytest.mark.parametrize("kind", ["PNG", "GIF"])
def test_palettes(kind):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([10, 20, 30, 40, 50, 60])
    assert read(saved(image, kind)).tolist() == [[[10, 20, 30], [40, 50, 60]]]
    assert read(saved(image, kind, transparency=0)).tolist() == [[WHITE, [40, 50, 60]]]


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_cmyk(kind):
    cyan = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    assert np.abs(read(saved(cyan, kind)) - [0, 255, 255]).max() <= 2


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("PNG", np.array([0, 100 * 257, 65535], "<u2")),
        ("TIFF", np.array([0, 100 * 257, 65535], ">u2")),
        ("TIFF", np.float32([np.nan, 100 / 255, 1])),
        ("TIFF", np.int32([-100_000, 0, 155_000])),
    ],
)
def test_deep_grey_is_scaled(kind, values):
    assert read(saved(Image.fromarray(values[None]), kind))[0, :, 0].tolist() == [0, 100, 255]


def test_one_bit_and_one_pixel():
    assert read(saved(Image.new("1", (1, 3), 1))).tolist() == [[WHITE]] * 3


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.filterwarnings("ignore")
def test_a_file_cut_short_is_refused(kind):
    whole = saved(Image.fromarray(picture(80, 60)), kind).getvalue()
    for length in 20, len(whole) // 2:
        with pytest.raises(MediaError, match="corrupt"):
            read(io.BytesIO(whole[:length]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", FORMATS)
def test_damage_is_never_another_error(kind, monkeypatch):
    monkeypatch.setattr(pictures, "MOST_PIXELS", 10**5)
    whole, rng, refused = saved(quarters(), kind).getvalue(), random.Random(0), 0
    for _ in range(40):
        damaged = bytearray(whole)
        for _ in range(3):
            damaged[rng.randrange(min(len(whole), 200))] = rng.randrange(256)
        try:
            Picture(io.BytesIO(damaged)).decode()
        except MediaError:
            refused += 1
    assert refused


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("size", [(9000, 9000), (12_000, 12_000), (60_000, 60_000), (70_000, 1)])
def test_a_bomb_is_refused_from_its_header(size):
    file = bytearray(saved(Image.new("L", (1, 1))).getvalue())
    file[16:24] = struct.pack(">II", *size)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    with pytest.raises(MediaError, match="the limit is 80 million pixels"):
        Picture(io.BytesIO(file))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b" <svg/>", "a web page or SVG"),
        (saved(quarters(), "EPS").getvalue(), "not a JPEG"),
        (saved(quarters(), "PPM").getvalue(), "not a JPEG"),
    ],
    ids=["empty", "svg", "eps", "ppm"],
)
def test_other_files_are_refused(content, message):
    with pytest.raises(MediaError, match=message):
        Picture(io.BytesIO(content))


def test_heic_names_its_decoder(monkeypatch):
    monkeypatch.setattr(pictures, "_reads_heic", lambda: False)
    with pytest.raises(MediaError, match="pip install pillow-heif"):
        Picture(io.BytesIO(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"))


def test_a_png_may_carry_a_large_drawing_or_profile():
    (notes := PngImagePlugin.PngInfo()).add_text("mxfile", "<x/>" * 2**19, zip=True)
    for extra in {"pnginfo": notes}, {"icc_profile": bytes(2**21)}:
        assert (read(saved(quarters(), **extra)) == quarters()).all()


@pytest.mark.parametrize(("alpha", "second"), [(0, [4, 5, 6]), (255, WHITE)])
def test_a_bitmap_whose_alpha_is_all_zero_is_opaque(alpha, second):
    masks = 0xFF0000, 0xFF00, 0xFF, 0xFF000000
    header = struct.pack("<3I2HI20x4I68x", 124, 2, 1, 1, 32, 3, *masks)
    file = b"BM" + struct.pack("<3I", 146, 0, 138) + header + bytes([3, 2, 1, alpha, 6, 5, 4, 0])
    assert read(io.BytesIO(file)).tolist() == [[[1, 2, 3], second]]
