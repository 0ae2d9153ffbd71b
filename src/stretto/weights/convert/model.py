"""Converts a checkpoint."""

import logging
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gguf
from gguf import GGMLQuantizationType as Format

from stretto.core.errors import ModelError, first_line
from stretto.weights.convert.checkpoint import Checkpoint, text_config
from stretto.weights.convert.config import UnsupportedError
from stretto.weights.convert.families import family_of
from stretto.weights.convert.family import Family, Parameters
from stretto.weights.convert.packing import MXFP4
from stretto.weights.convert.plan import planned_tensors, settle_head
from stretto.weights.convert.prediction import count_further
from stretto.weights.convert.rope import rope_tensors
from stretto.weights.convert.tensors import Tensors
from stretto.weights.convert.vocabulary import write_vocabulary
from stretto.weights.convert.writer import (
    new_gguf,
    write_file_type,
    write_parameters,
    write_tensors,
)
from stretto.weights.sampling_defaults import SAMPLING_KEYS

log = logging.getLogger(__name__)


def usual_type(folder: Path) -> str:
    """What a checkpoint is converted to if no type is named."""
    return family_of(folder, text_config(folder)).usual_type


def convert(folder: Path, target: Path, output_type: str, name: str) -> None:
    family = family_of(folder, given := text_config(folder))
    with as_model_errors(folder):
        config = family.config.of(folder / "config.json", family.completed(given))
        checkpoint = Checkpoint(folder, name, config)
        parameters, tensors = _contents(checkpoint, family)
        log.info("converting %s to %s", name, output_type.upper())
        wanted = Format[output_type.upper()]
        packed = any(tensor.kind == MXFP4 for tensor in tensors.values())
        with new_gguf(target, family.architecture, "model", name) as writer:
            write_file_type(writer, "MXFP4_MOE" if packed else wanted.name)
            _write_sampling(writer, checkpoint)
            write_parameters(writer, parameters)
            if not (family.drafts or gguf.Keys.Tokenizer.LIST in parameters):
                write_vocabulary(checkpoint, writer)
            write_tensors(writer, tensors, wanted)


def _contents(checkpoint: Checkpoint, family: Family[Any]) -> tuple[Parameters, Tensors]:
    parameters = family.parameters(checkpoint.config) | checkpoint.modules.parameters
    experts = parameters.get("expert_count") or 0
    tensors = rope_tensors(checkpoint.config)
    tensors |= planned_tensors(checkpoint, family.layout(parameters), experts)
    if not family.drafts:
        settle_head(checkpoint, tensors)
    if further := count_further(tensors):
        parameters["block_count"] += further
        parameters["nextn_predict_layers"] = further
    tensors |= checkpoint.modules.tensors
    if family.amend:
        family.amend(checkpoint, parameters, tensors)
    return parameters, tensors


def _write_sampling(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    for key in SAMPLING_KEYS:
        if (value := getattr(checkpoint.generation, key.checkpoint)) is not None:
            add = writer.add_int32 if key.kind is int else writer.add_float32
            add(key.gguf, value)


@contextmanager
def as_model_errors(folder: Path) -> Iterator[None]:
    """The tokenizer's JSON is not validated, so a wrong value may raise any of these."""
    try:
        yield
    except UnsupportedError as feature:
        raise ModelError(
            f"{folder} has {feature}, which is not supported; use another model"
        ) from None
    except KeyError as error:
        raise ModelError(f"the tokenizer in {folder} lacks {error}; download it again") from None
    except (TypeError, ValueError, AttributeError, ArithmeticError, struct.error) as error:
        raise ModelError(
            f"a JSON file in {folder} has a bad value ({first_line(error)}); download it again"
        ) from None
