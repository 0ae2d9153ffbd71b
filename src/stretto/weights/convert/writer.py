"""Writes the GGUF file: whole, or not at all."""

import logging
import math
import os
import struct
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format
from gguf import LlamaFileType

from stretto.core.display import progress_bar
from stretto.core.errors import ModelError, first_line
from stretto.weights.convert.checkpoint import Checkpoint, model_type
from stretto.weights.convert.family import Family, PlannedTensor
from stretto.weights.convert.llama import LLAMA
from stretto.weights.convert.vocabulary import write_vocabulary
from stretto.weights.sampling_defaults import SAMPLING_KEYS

log = logging.getLogger(__name__)

_FAMILIES = {"llama": LLAMA}  # by the checkpoint's model_type


def convert(folder: Path, target: Path, output_type: str, name: str) -> None:
    family = _FAMILIES.get(family_name := model_type(folder))
    if family is None:
        raise ModelError(
            f"{folder} is of the family {family_name!r}, which is not supported; "
            f"use one of: {', '.join(_FAMILIES)}"
        )
    checkpoint = Checkpoint(folder)
    log.info("converting %s to %s", name, output_type.upper())
    partial = target.parent / f".{target.name}.{os.getpid()}.partial"
    writer = gguf.GGUFWriter(partial, family.architecture)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            writer.add_name(name)
            _write(checkpoint, family, output_type, writer)
            writer.close()
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(
            f"cannot write {target}: {error.strerror or error}; check the folder and its free space"
        ) from None
    except KeyError as error:
        raise ModelError(f"the tokenizer in {folder} lacks {error}; download it again") from None
    except (TypeError, ValueError, AttributeError, ArithmeticError, struct.error) as error:
        raise ModelError(
            f"a JSON file in {folder} has a bad value ({first_line(error)}); download it again"
        ) from None


def _write(
    checkpoint: Checkpoint, family: Family, output_type: str, writer: gguf.GGUFWriter
) -> None:
    wanted = Format[output_type.upper()]
    writer.add_type("model")
    writer.add_file_type(LlamaFileType[f"MOSTLY_{wanted.name}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for key in SAMPLING_KEYS:
        if (value := getattr(checkpoint.generation, key.checkpoint)) is not None:
            add = writer.add_int32 if key.kind is int else writer.add_float32
            add(key.gguf, value)
    family.write_parameters(checkpoint, writer)
    write_vocabulary(checkpoint, writer)

    tensors = [(tensor, _format_for(tensor, wanted)) for tensor in family.tensors(checkpoint)]
    sizes = [math.prod(gguf.quant_shape_to_byte_shape(t.shape, kind)) for t, kind in tensors]
    for (tensor, kind), size in zip(tensors, sizes, strict=True):
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    with progress_bar("converting", sum(sizes)) as progress:
        for (tensor, kind), size in zip(tensors, sizes, strict=True):
            writer.write_tensor_data(gguf.quantize(tensor.read(), kind))
            progress.update(size)


def _format_for(tensor: PlannedTensor, wanted: Format) -> Format:
    if len(tensor.shape) == 1:
        return Format.F32
    if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[wanted][0]:
        return Format.F16
    # The output head, which is often the embedding table too, suffers most from four bits.
    if wanted == Format.Q4_0 and tensor.name in ("output.weight", "token_embd.weight"):
        return Format.Q8_0
    return wanted
