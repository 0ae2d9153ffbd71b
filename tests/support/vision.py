"""The seeded fixture of each projector: its two GGUF files, and what they must give."""

from functools import cache

import numpy as np

from stretto.core.media import Tile
from stretto.weights.convert import convert, convert_projector
from support import tokenizers
from support.dialogues import tokenizer_files
from support.fixtures import scratch
from support.seeded import VISION_FOLDERS, seeded_pixels, write_vision

VISION = sorted(path.name for path in VISION_FOLDERS.iterdir())


@cache
def checkpoint(name):
    """A Hugging Face folder. Copy it before changing it."""
    content, config = tokenizer_files(name)
    return tokenizers.save(write_vision(name, scratch() / f"vision-{name}"), content, **config)


@cache
def language(name):
    convert(checkpoint(name), path := scratch() / f"vision-{name}.gguf", "bf16", name)
    return path


@cache
def projector(name, output_type="bf16"):
    path = scratch() / f"mmproj-{name}-{output_type}.gguf"
    convert_projector(checkpoint(name), path, output_type, name)
    return path


@cache
def cases(name):
    """For "square" and any of "wide" and "video": its arrays from transformers, and its `tiles`."""
    found = {}
    with np.load(VISION_FOLDERS / name / "expected.npz") as arrays:
        for key, values in arrays.items():
            case, _, array = key.partition("/")
            found.setdefault(case, {})[array] = values
    for case in found.values():
        case["tiles"] = [Tile(pixels) for pixels in seeded_pixels(case["shape"].tolist())]
    return found


def encoded(encoder, tile):
    """Runs an encoding to its end."""
    work = encoder.encode(tile)
    while True:
        try:
            next(work)
        except StopIteration as end:
            return end.value
