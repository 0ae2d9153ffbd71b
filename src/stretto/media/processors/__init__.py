"""Each family's way from a picture or a video to tiles and the text around them."""

import importlib
from typing import BinaryIO, Protocol

from stretto.core.errors import ModelError
from stretto.core.media import Medium
from stretto.media.processors.settings import Settings
from stretto.weights.model_file import ModelFile

# By llama.cpp's name for the projector. They are imported on demand, and Pillow with them.
_FAMILIES = {
    "gemma3": "gemma.Gemma3",
    "gemma4v": "gemma.Gemma4",
    "idefics3": "smolvlm.SmolVLM",
    "internvl": "internvl.InternVL",
    "mlp": "llava.Llava",
    "pixtral": "pixtral.Pixtral",
    "qwen2vl_merger": "qwen.Qwen2",
    "qwen2.5vl_merger": "qwen.Qwen25",
    "qwen3vl_merger": "qwen.Qwen3",
}


class Processor(Protocol):
    """It keeps no state between calls, so threads can share it."""

    placeholder: str  # the token that stands at each position of an image's runs
    video_placeholder: str
    marks: tuple[str, ...]  # what the family's templates print for a medium, longest first

    def image(self, data: BinaryIO, room: int) -> Medium:
        """One whose runs need more tokens than `room` is refused before it is decoded."""

    def video(self, data: BinaryIO, room: int) -> Medium:
        """With so few frames that its runs and texts fit `room`."""


def processor_for(
    file: ModelFile, language: ModelFile, least_tokens: int = 0, most_tokens: int = 0
) -> Processor:
    """For an mmproj file. The bounds are for one image; 0 leaves them to the family."""
    kind = file.get("clip.projector_type", str, "") or file.get("clip.vision.projector_type", str)
    if kind not in _FAMILIES:
        known = ", ".join(_FAMILIES)
        raise ModelError(f"{file.path} has the projector {kind!r}; those supported are {known}")
    if least_tokens > most_tokens > 0:
        raise ModelError("--image-min-tokens is more than --image-max-tokens; lower it")
    module, name = _FAMILIES[kind].split(".")
    family = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    processor: Processor = family(
        Settings(file, language, max(least_tokens, 0), max(most_tokens, 0))
    )
    return processor
