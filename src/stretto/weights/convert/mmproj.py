"""Writes a checkpoint's image and audio encoders as an mmproj file."""

import logging
import re
from pathlib import Path

from gguf import GGMLQuantizationType as Format

from stretto.core.errors import ModelError
from stretto.weights.convert.audio import model as audio
from stretto.weights.convert.audio.projector import TOWER as AUDIO_TOWER
from stretto.weights.convert.checkpoint import text_config
from stretto.weights.convert.family import Parameters
from stretto.weights.convert.files import weight_files
from stretto.weights.convert.model import as_model_errors
from stretto.weights.convert.stored import open_tensors
from stretto.weights.convert.tensors import Tensors
from stretto.weights.convert.text_files import Json, read_json
from stretto.weights.convert.vision import model as vision
from stretto.weights.convert.vision.projector import TOWER as IMAGE_TOWER
from stretto.weights.convert.writer import (
    new_gguf,
    write_file_type,
    write_parameters,
    write_tensors,
)

log = logging.getLogger(__name__)


def has_projector(folder: Path) -> bool:
    """Whether the checkpoint holds an encoder of a kind that can be converted."""
    whole = read_json(folder / "config.json", required=False)
    sees = vision.projector_of(whole) and _holds(folder, IMAGE_TOWER)
    return bool(sees or (audio.projector_of(whole) and _holds(folder, AUDIO_TOWER)))


def convert_projector(folder: Path, target: Path, output_type: str, name: str) -> None:
    text_config(folder)  # which explains a folder that is no checkpoint
    with as_model_errors(folder):
        parameters, tensors = _contents(folder, name, read_json(folder / "config.json"))
        log.info("converting the projector of %s to %s", name, output_type.upper())
        with new_gguf(target, "clip", "mmproj", name) as writer:
            write_file_type(writer, output_type.upper())
            write_parameters(writer, parameters)
            write_tensors(writer, tensors, Format[output_type.upper()])


def _contents(folder: Path, name: str, whole: Json) -> tuple[Parameters, Tensors]:
    seeing, hearing = vision.projector_of(whole), audio.projector_of(whole)
    # Gemma 4 has both, and some of its fine-tunes keep the weights of only one.
    if seeing and hearing and not _holds(folder, AUDIO_TOWER):
        hearing = None
    if seeing and hearing and not _holds(folder, IMAGE_TOWER):
        seeing = None
    parameters: Parameters = {}
    tensors: Tensors = {}
    if seeing:
        parameters, tensors = vision.contents(folder, name, whole, seeing)
        parameters["vision.projector_type" if hearing else "projector_type"] = seeing.kind
    if hearing:
        own_parameters, own_tensors = audio.contents(folder, name, whole, hearing)
        parameters, tensors = parameters | own_parameters, tensors | own_tensors
        parameters["audio.projector_type" if seeing else "projector_type"] = hearing.kind
    if not tensors:
        raise _refusal(folder, whole)
    return parameters, tensors


def _holds(folder: Path, tower: str) -> bool:
    names = (name for file in weight_files(folder) for name in open_tensors(folder / file))
    return any(re.match(tower, name) for name in names)


def _refusal(folder: Path, whole: Json) -> ModelError:
    for kind, key, known in (
        ("image", "vision_config", vision.BY_MODEL_TYPE),
        ("audio", "audio_config", audio.BY_MODEL_TYPE),
    ):
        if isinstance(own := whole.get(key), dict):
            return ModelError(
                f"{folder} has the {kind} encoder {own.get('model_type')!r:.80} in a model of the "
                f"family {whole.get('model_type')!r:.80}, which is not supported; "
                f"use one of: {', '.join(known)}"
            )
    return ModelError(
        f"{folder} has no image encoder and none for audio; convert it without --mmproj"
    )
