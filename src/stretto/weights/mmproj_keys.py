"""What an mmproj file says of itself, in the keys of any age."""

from stretto.weights.model_file import ModelFile

# How the settings for preparing images begin.
LLAMA_CPP = "clip.vision."
OURS = "stretto.processor."  # what llama.cpp has no key for


def has_audio(file: ModelFile) -> bool:
    return file.get("clip.has_audio_encoder", bool, False)


def has_vision(file: ModelFile) -> bool:
    """The oldest files do not say so."""
    return file.get("clip.has_vision_encoder", bool, not has_audio(file))


def image_projector_type(file: ModelFile) -> str:
    for key in "clip.projector_type", "clip.vision.projector_type":
        if kind := file.get(key, str, ""):
            return kind
    return "mlp" if file.metadata.get("clip.has_llava_projector") else "unnamed"  # the oldest


def audio_projector_type(file: ModelFile) -> str:
    shared = file.get("clip.projector_type", str, "unnamed")
    return file.get("clip.audio.projector_type", str, shared)
