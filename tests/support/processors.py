"""Processors with the published models' sizes, which need no weights."""

from pathlib import Path

from stretto.core.media import Run
from stretto.media.processors import processors_for
from stretto.weights.model_file import ModelFile

# The projector, its image and patch size, and what else llama.cpp's converter writes
PUBLISHED = {
    "smolvlm": ("idefics3", 512, 16, {"projector.scale_factor": 4, "preproc_image_size": 2048}),
    "idefics3": ("idefics3", 364, 14, {"projector.scale_factor": 2}),
    "qwen2vl": ("qwen2vl_merger", 560, 14, {}),
    "qwen25vl": ("qwen2.5vl_merger", 560, 14, {}),
    "qwen3vl": ("qwen3vl_merger", 768, 16, {"spatial_merge_size": 2}),
    "gemma3": ("gemma3", 896, 14, {}),
    "gemma4": ("gemma4v", 224, 16, {}),
    "internvl": ("internvl", 448, 14, {"projector.scale_factor": 2}),
    "pixtral": ("pixtral", 1024, 16, {}),
    "mistral3": ("pixtral", 1540, 14, {"spatial_merge_size": 2}),
    "llava": ("mlp", 336, 14, {}),
    "llava-next": (
        *("mlp", 336, 14),
        {"image_grid_pinpoints": [336, 672, 672, 336, 672, 672, 1008, 336, 336, 1008]},
    ),
}


def processor(name, keys=None, language=None, **bounds):
    kind, side, patch, more = PUBLISHED[name]
    vision = {"image_size": side, "patch_size": patch} | more
    metadata = {f"clip.vision.{key}": value for key, value in vision.items()}
    metadata["clip.vision.projector_type" if name == "gemma4" else "clip.projector_type"] = kind
    tensors = {"model.image_newline": None} if name == "llava-next" else {}
    file = ModelFile(Path("mmproj.gguf"), metadata | (keys or {}), tensors)
    model = ModelFile(Path("model.gguf"), language or {}, {})
    return processors_for(file, model, **bounds).vision


def runs(medium):
    return [part for part in medium if isinstance(part, Run)]


def tokens(medium):
    return sum(run.length for run in runs(medium))
