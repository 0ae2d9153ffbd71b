"""The seeded fixture of each projector: its two GGUF files, and what they must give."""

import json
from functools import cache

import numpy as np

from stretto.core.media import Tile
from stretto.weights.convert import convert, convert_projector
from support import tokenizers
from support.fixtures import scratch
from support.models import FIXTURE
from support.seeded import VISION_FOLDERS, seeded_pixels, write_vision

VISION = sorted(path.name for path in VISION_FOLDERS.iterdir())

# The shared tokenizer has Qwen's, Gemma 3's and InternVL's. These take the place of its audio's.
_FIRST_SPARE_TOKEN = 503
_ROWS = "<row_1_col_1>", "<row_1_col_2>"
_CONTROL_TOKENS = {
    "smolvlm": ("<image>", "<fake_token_around_image>", "<global-img>", *_ROWS),
    "gemma4": ("<|image|>", "<|image>", "<image|>", "<|video|>"),
    "pixtral": ("[IMG]", "[IMG_BREAK]", "[IMG_END]"),
    "mistral3": ("[IMG]", "[IMG_BREAK]", "[IMG_END]"),
    "llava": ("<image>",),
}


@cache
def checkpoint(name):
    """A Hugging Face folder. Copy it before changing it."""
    content, config = (
        json.loads((FIXTURE / "hf" / file).read_text())
        for file in ("tokenizer.json", "tokenizer_config.json")
    )
    own = dict(enumerate(_CONTROL_TOKENS.get(name.partition("-")[0], ()), _FIRST_SPARE_TOKEN))
    for token in content["added_tokens"]:
        token["content"] = own.get(token["id"], token["content"])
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
