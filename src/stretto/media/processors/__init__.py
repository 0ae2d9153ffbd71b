"""Each family's way from a picture, a video or a sound to tiles and the text around them."""

import importlib
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Protocol

from stretto.core.errors import ModelError
from stretto.core.media import Medium
from stretto.media.processors.settings import Settings
from stretto.weights.mmproj_keys import (
    audio_projector_type,
    has_audio,
    has_vision,
    image_projector_type,
)
from stretto.weights.model_file import ModelFile

if TYPE_CHECKING:
    from stretto.media.processors.audio import AudioProcessor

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
AUDIO_FAMILIES = {
    "gemma4a": "audio.Gemma4",
    "qwen2a": "audio.Qwen2Audio",
    "ultravox": "audio.Ultravox",
    "voxtral": "audio.Voxtral",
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


class Processors(NamedTuple):
    vision: Processor | None
    audio: "AudioProcessor | None"

    @property
    def marks(self) -> tuple[str, ...]:
        marks = self.vision.marks if self.vision else ()
        return (*marks, self.audio.mark) if self.audio else marks


def audio_projector(file: ModelFile) -> str:
    """Its name, if it has one. One that is not supported is ignored beside an image encoder."""
    if not has_audio(file) and has_vision(file):
        return ""
    kind = audio_projector_type(file)
    if kind not in AUDIO_FAMILIES and not has_vision(file):
        raise ModelError(
            f"{file.path} has the audio projector {kind[:80]!r}, which is not supported; "
            f"use one of: {', '.join(AUDIO_FAMILIES)}"
        )
    return kind if kind in AUDIO_FAMILIES else ""


def processors_for(
    file: ModelFile, language: ModelFile, least_tokens: int = 0, most_tokens: int = 0
) -> Processors:
    """For an mmproj file. The bounds are for one image; 0 leaves them to the family."""
    kind = audio_projector(file)
    return Processors(
        _for_images(file, language, least_tokens, most_tokens) if has_vision(file) else None,
        _made(AUDIO_FAMILIES[kind], Settings(file, language, 0, 0)) if kind else None,
    )


def _for_images(
    file: ModelFile, language: ModelFile, least_tokens: int, most_tokens: int
) -> Processor:
    kind = image_projector_type(file)
    if kind not in _FAMILIES:
        known = ", ".join(_FAMILIES)
        raise ModelError(f"{file.path} has the projector {kind!r}; those supported are {known}")
    if least_tokens > most_tokens > 0:
        raise ModelError("--image-min-tokens is more than --image-max-tokens; lower it")
    settings = Settings(file, language, max(least_tokens, 0), max(most_tokens, 0))
    processor: Processor = _made(_FAMILIES[kind], settings)
    return processor


def _made(family: str, settings: Settings) -> Any:
    module, name = family.split(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)(settings)
