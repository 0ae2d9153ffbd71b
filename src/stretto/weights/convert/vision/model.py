"""Writes a checkpoint's image encoder as an mmproj file."""

import logging
import re
from pathlib import Path

import gguf
from gguf import GGMLQuantizationType as Format

from stretto.core.errors import ModelError
from stretto.weights.convert.checkpoint import Checkpoint, text_config
from stretto.weights.convert.config import UnsupportedError
from stretto.weights.convert.families import family_of
from stretto.weights.convert.files import Json, read_json, weight_files
from stretto.weights.convert.layout import Layout
from stretto.weights.convert.model import explained
from stretto.weights.convert.packing import joined_with_scales
from stretto.weights.convert.plan import lacks, misfit
from stretto.weights.convert.stored import open_tensors
from stretto.weights.convert.tensors import FLOATS, Tensors
from stretto.weights.convert.vision import clip, gemma4, internvl, pixtral, qwen
from stretto.weights.convert.vision.processing import processing_keys
from stretto.weights.convert.vision.projector import CONNECTOR, TOWER, Projector, tower_parameters
from stretto.weights.convert.writer import new_gguf, write_parameters, write_tensors

log = logging.getLogger(__name__)

_BY_MODEL_TYPE = {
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


def has_projector(folder: Path) -> bool:
    """Whether the checkpoint holds an image encoder of a kind that can be converted."""
    if not _projector_of(read_json(folder / "config.json", required=False)):
        return False
    names = (name for file in weight_files(folder) for name in open_tensors(folder / file))
    return any(re.match(TOWER, name) for name in names)


def convert_projector(folder: Path, target: Path, output_type: str, name: str) -> None:
    text, whole = text_config(folder), read_json(folder / "config.json")
    if not (projector := _projector_of(whole)):
        raise _refusal(folder, whole)
    family = family_of(folder, text)
    with explained(folder):
        language = family.config.of(folder / "config.json", family.completed(text))
        checkpoint = Checkpoint(folder, name, language)
        config = projector.config(checkpoint, whole)
        parameters = tower_parameters(config) | projector.parameters(config)
        layout = projector.layout(config)
        tensors = _planned(checkpoint, layout, parameters["vision.block_count"])
        if projector.amend:
            projector.amend(checkpoint, tensors)
        parameters |= {"has_vision_encoder": True, "projector_type": projector.kind}
        parameters["vision.projection_dim"] = language.hidden_size
        processing = processing_keys(folder, projector.kind)
        parameters |= {key.removeprefix("clip."): value for key, value in processing.items()}
        log.info("converting the image encoder of %s to %s", name, output_type.upper())
        with new_gguf(target, "clip") as writer:
            writer.add_name(name)
            writer.add_type("mmproj")
            writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{output_type.upper()}"])
            writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
            write_parameters(writer, parameters)
            write_tensors(writer, tensors, Format[output_type.upper()])


def _projector_of(config: Json) -> Projector | None:
    if not isinstance(vision := config.get("vision_config"), dict):
        return None
    projector = _BY_MODEL_TYPE.get(str(config.get("model_type")))
    if projector in (clip.LLAVA, clip.LLAVA_NEXT):  # which may wrap any tower
        towers = {"clip_vision_model": projector, "pixtral": pixtral.PIXTRAL}
        return towers.get(str(vision.get("model_type", "clip_vision_model")))
    return projector


def _refusal(folder: Path, config: Json) -> ModelError:
    if not isinstance(vision := config.get("vision_config"), dict):
        return ModelError(f"{folder} has no image encoder; convert it without --mmproj")
    return ModelError(
        f"{folder} has the image encoder {vision.get('model_type')!r:.80} in a model of the family "
        f"{config.get('model_type')!r:.80}, which is not supported; "
        f"use one of: {', '.join(_BY_MODEL_TYPE)}"
    )


def _planned(checkpoint: Checkpoint, layout: Layout, blocks: int) -> Tensors:
    stored = joined_with_scales(checkpoint.tensors, checkpoint.config.fp8_tile)
    sources = {
        layout.renamed(name): name for name in stored if re.match(f"{TOWER}|{CONNECTOR}", name)
    }
    for name in *layout.outside, *layout.required(blocks):
        if name not in sources and f"{name}.weight" not in sources:
            raise lacks(checkpoint, f"the image encoder's {name}")
    planned: Tensors = {}
    for name, source in sources.items():
        if layout.skipped and re.match(layout.skipped, name):
            continue
        parts, block, tensor = layout.parts(name), layout.block_of(name), stored[source]
        if not parts or (block or 0) >= blocks or tensor.kind != FLOATS or not all(tensor.shape):
            raise UnsupportedError(f"the tensor {source!r:.120}")
        for part in parts:
            planned[own := part.name if block is None else f"v.{part.name}"] = tensor
            try:
                for step in part.steps:
                    planned[own] = step.of_tensor(planned[own])
            except (ValueError, IndexError):
                raise misfit(checkpoint, source, tensor) from None
    return planned
