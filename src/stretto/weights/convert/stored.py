"""The tensors of a safetensors file."""

import json
import math
from pathlib import Path

import numpy as np

from stretto.core.errors import ModelError, first_line
from stretto.weights.convert.tensors import FLOATS, Array, LazyTensor, Tensors
from stretto.weights.convert.text_files import Json

FP8 = "F8_E4M3"
_FLOAT_TYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
INTEGERS = {"U8": "uint8", "I32": "int32", "I64": "int64"}
_TYPES = _FLOAT_TYPES | INTEGERS | {FP8: "float8_e4m3fn"}


def open_tensors(path: Path) -> Tensors:
    """The library checks the file. It cannot read FP8, and keeps what it has read mapped."""
    import ml_dtypes  # noqa: F401 (teaches NumPy its types)
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(str(path), framework="numpy"), path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            data_start = file.tell()
    except (OSError, SafetensorError) as error:
        raise _damaged(path, error) from None
    header.pop("__metadata__", None)
    return {name: _stored(path, data_start, header[name]) for name in sorted(header)}


def _stored(path: Path, data_start: int, entry: Json) -> LazyTensor:
    shape, kind = tuple(entry["shape"]) or (1,), entry["dtype"]

    def read(start: int, stop: int) -> Array:
        dtype, row = np.dtype(_TYPES[kind]), math.prod(shape[1:])
        offset = data_start + entry["data_offsets"][0] + start * row * dtype.itemsize
        try:
            values = np.fromfile(path, dtype, (stop - start) * row, offset=offset)
            values = values.reshape(stop - start, *shape[1:])
        except (OSError, ValueError) as error:
            raise _damaged(path, error) from None
        return values if kind in INTEGERS else values.astype(np.float32, copy=False)

    return LazyTensor(shape, read, FLOATS if kind in _FLOAT_TYPES else kind)


def _damaged(path: Path, error: Exception) -> ModelError:
    return ModelError(
        f"{path} is missing, cut off or corrupt ({first_line(error)}); download it again"
    )
