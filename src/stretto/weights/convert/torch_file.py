"""The tensors of a file from `torch.save`.

It holds a pickle, which could name any function to be called. Here it finds only stand-ins for
the few that a plain dictionary of tensors needs.
"""

import math
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from stretto.core.errors import ModelError, first_line
from stretto.weights.convert.tensors import Array, LazyTensor, Tensors

_TYPES = {"FloatStorage": "float32", "HalfStorage": "float16", "BFloat16Storage": "bfloat16"}


def read_torch_file(path: Path) -> Tensors:
    import ml_dtypes  # noqa: F401 (teaches NumPy its types)

    try:
        with zipfile.ZipFile(path) as archive:
            state = _Reader(archive).load()
        return {str(name): LazyTensor.of(np.atleast_1d(each)) for name, each in state.items()}
    except Exception as error:  # a damaged pickle can raise anything
        raise ModelError(
            f"{path} is not a plain file of tensors ({first_line(error)[:120]}); download it again"
        ) from None


class _Reader(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
            raise ValueError("it is compressed")
        self._archive, self._root = archive, archive.namelist()[0].partition("/")[0]
        super().__init__(archive.open(f"{self._root}/data.pkl"))

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _TYPES:
            return _TYPES[name]
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _view(*arguments[:4])
        raise ValueError(f"it asks for {module}.{name}")

    def persistent_load(self, pid: Any) -> Array:
        _, kind, key, *_ = pid
        if kind not in _TYPES.values():
            raise ValueError("a tensor does not hold floating-point numbers")
        return np.frombuffer(self._archive.read(f"{self._root}/data/{key}"), kind)


def _view(storage: Array, first: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    """NumPy checks that it lies within the storage."""
    if math.prod(shape) > storage.size:
        raise ValueError("a tensor is larger than its data")
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, first * size, [size * s for s in strides])
