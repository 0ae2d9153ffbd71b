"""Writes a GGUF file: whole, or not at all."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format
from gguf import GGUFValueType

from stretto.core.errors import ModelError
from stretto.core.progress import progress_bar
from stretto.weights import converter_version
from stretto.weights.convert.tensors import FLOATS, LazyTensor, Tensors

# Small, and sensitive or read by ops that take nothing else in llama.cpp.
_ALWAYS_F32 = {"ffn_gate_inp", "ffn_gate_inp_shexp", "ssm_conv1d", "position_embd", "token_types"}
_ALWAYS_F32 |= {"patch_embd", "patch_merger", "input_projection", "conv_dw"}  # of encoders
_ALWAYS_F32 |= {"time_down", "time_up"}  # which scale every norm of Voxtral Realtime
_VOCABULARIES = {"output", "token_embd", "shared_head_head", "embed_tokens"}


@contextmanager
def new_gguf(target: Path, architecture: str, kind: str, name: str) -> Iterator[gguf.GGUFWriter]:
    partial = target.parent / f".{target.name}.{os.getpid()}.partial"
    writer = gguf.GGUFWriter(partial, architecture)
    writer.add_name(name)
    writer.add_type(kind)
    writer.add_uint32(converter_version.KEY, converter_version.VERSION)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            try:
                yield writer
            finally:
                writer.close()
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(
            f"cannot write {target}: {error.strerror or error}; check the folder and its free space"
        ) from None


def write_file_type(writer: gguf.GGUFWriter, name: str) -> None:
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{name}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)


def write_parameters(writer: gguf.GGUFWriter, parameters: Mapping[str, Any]) -> None:
    for key, value in parameters.items():
        if value is not None:
            name = key if key.startswith(("tokenizer.", "stretto.")) else f"{writer.arch}.{key}"
            kind = GGUFValueType.UINT32 if type(value) is int else GGUFValueType.get_type(value)
            writer.add_key_value(name, value, kind)


def write_tensors(writer: gguf.GGUFWriter, tensors: Tensors, wanted: Format) -> None:
    """This comes last, since it writes out the metadata too."""
    formats, total = {name: _format_for(name, t, wanted) for name, t in tensors.items()}, 0
    for name, tensor in tensors.items():
        total += (size := math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, formats[name])))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, formats[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    assert writer.fout
    [file] = writer.fout  # the library itself writes only whole tensors
    with progress_bar("converting", total) as progress:
        for name, tensor in tensors.items():
            writer.write_padding(file, file.tell())
            for slab in map(np.ascontiguousarray, tensor.slabs()):
                data = gguf.quantize(slab, formats[name]) if tensor.kind == FLOATS else slab
                progress.update(file.write(data.data))
        writer.write_padding(file, file.tell())


def _format_for(name: str, tensor: LazyTensor, wanted: Format) -> Format:
    if tensor.kind != FLOATS:
        return Format[tensor.kind]
    module, suffix = name.split(".")[-2:]
    if len(tensor.shape) == 1 or suffix != "weight" or module in _ALWAYS_F32:
        return Format.F32
    block = gguf.GGML_QUANT_SIZES[wanted][0]
    # What follows pooling sees one row for each text, so quantizing it would gain nothing.
    if tensor.shape[-1] % block or (block > 1 and name.startswith(("cls.", "dense_"))):
        return Format.F16
    # The output head, which is often the embedding table too, suffers most from four bits.
    if wanted == Format.Q4_0 and module in _VOCABULARIES:
        return Format.Q8_0
    return wanted
