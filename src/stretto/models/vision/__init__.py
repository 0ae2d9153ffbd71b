"""Image encoders, read from llama.cpp's mmproj files."""

from collections.abc import Callable

from stretto.core.errors import ModelError
from stretto.models.source import Source
from stretto.models.vision.encoder import ImageEncoder
from stretto.models.vision.projectors import gemma, idefics3, internvl, llava, pixtral, qwen
from stretto.models.vision.source import VisionSource
from stretto.weights.mmproj_keys import image_projector_type
from stretto.weights.model_file import ModelFile

PROJECTORS: dict[str, Callable[[VisionSource], ImageEncoder]] = {
    "idefics3": idefics3.idefics3,
    "qwen2vl_merger": qwen.qwen2,
    "qwen2.5vl_merger": qwen.qwen25,
    "qwen3vl_merger": qwen.qwen3,
    "gemma3": gemma.gemma3,
    "gemma4v": gemma.gemma4,
    "internvl": internvl.internvl,
    "pixtral": pixtral.pixtral,
    "mlp": llava.llava,
}


def open_encoder(file: ModelFile, language: Source) -> ImageEncoder:
    """Checks the whole file, and that it fits the language model. It reads no large weights."""
    source = VisionSource(file, language)
    if source.family != "clip":
        raise ModelError(
            f"{file.path} is of the family {source.family[:80]!r}, and not a projector; "
            "name the model's mmproj file"
        )
    kind = image_projector_type(file)
    if kind not in PROJECTORS:
        raise ModelError(
            f"{file.path} has the projector {kind[:80]!r}, which is not supported; "
            f"use one of: {', '.join(PROJECTORS)}"
        )
    encoder = PROJECTORS[kind](source)
    source.skip_under("a.", "mm.a.")  # an audio encoder answers for those
    source.check_all_used()
    return encoder
