"""A checkpoint's image encoder, as an mmproj file's parameters and tensors."""

from pathlib import Path

from stretto.weights.convert.checkpoint import Checkpoint, text_config
from stretto.weights.convert.families import family_of
from stretto.weights.convert.family import Parameters
from stretto.weights.convert.tensors import Tensors
from stretto.weights.convert.text_files import Json
from stretto.weights.convert.tower_plan import planned_tower
from stretto.weights.convert.vision import clip, gemma4, internvl, pixtral, qwen
from stretto.weights.convert.vision.processing import processing_keys
from stretto.weights.convert.vision.projector import CONNECTOR, TOWER, Projector, tower_parameters

BY_MODEL_TYPE = {
    "idefics3": clip.IDEFICS3,
    "smolvlm": clip.IDEFICS3,
    "qwen2_vl": qwen.QWEN2,
    "qwen2_5_vl": qwen.QWEN25,
    "qwen3_vl": qwen.QWEN3,
    "qwen3_vl_moe": qwen.QWEN3,
    "qwen3_5": qwen.QWEN35,
    "qwen3_5_moe": qwen.QWEN35,
    "gemma3": clip.GEMMA3,
    "gemma4": gemma4.GEMMA4,
    "internvl": internvl.INTERNVL,
    "mistral3": pixtral.MISTRAL3,
    "llava": clip.LLAVA,
    "llava_next": clip.LLAVA_NEXT,
}


def projector_of(config: Json) -> Projector | None:
    if not isinstance(vision := config.get("vision_config"), dict):
        return None
    projector = BY_MODEL_TYPE.get(str(config.get("model_type")))
    if projector in (clip.LLAVA, clip.LLAVA_NEXT):  # which may wrap any tower
        towers = {"clip_vision_model": projector, "pixtral": pixtral.PIXTRAL}
        return towers.get(str(vision.get("model_type", "clip_vision_model")))
    return projector


def contents(
    folder: Path, name: str, whole: Json, projector: Projector
) -> tuple[Parameters, Tensors]:
    family = family_of(folder, text := text_config(folder))
    language = family.config.of(folder / "config.json", family.completed(text))
    checkpoint = Checkpoint(folder, name, language)
    config = projector.config(checkpoint, whole)
    parameters = tower_parameters(config) | projector.parameters(config)
    layout, blocks = projector.layout(config), parameters["vision.block_count"]
    tensors = planned_tower(checkpoint, f"{TOWER}|{CONNECTOR}", layout, blocks, "image")
    if projector.amend:
        projector.amend(checkpoint, tensors)
    parameters |= {"has_vision_encoder": True, "vision.projection_dim": language.hidden_size}
    processing = processing_keys(folder, projector.kind)
    parameters |= {key.removeprefix("clip."): value for key, value in processing.items()}
    return parameters, tensors
