"""A GGUF model, in one file or split over several: its metadata and its tensors."""

import math
import mmap
import re
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import gguf
import numpy as np
from numpy.typing import NDArray

from stretto.core.errors import ModelError
from stretto.weights.digests import Stamp
from stretto.weights.gguf_header import (
    MAGIC,
    HeaderError,
    TensorEntry,
    UnknownFormatError,
    parse_header,
)

T = TypeVar("T")
_OTHER_FORMATS = "use another quantization, such as Q4_K_M or Q8_0"
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=(\.gguf)?$)", re.IGNORECASE)


def shard_names(name: str) -> list[str]:
    """All the parts of the split model that `name` belongs to, or else `name` alone."""
    match = _SHARD.search(name)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        return [name]
    return [_SHARD.sub(rf"-{part + 1:05}-of-\2", name) for part in range(int(match[2]))]


class Tensor:
    """A view of weights in the file."""

    def __init__(self, entry: TensorEntry, mapping: mmap.mmap, stamp: Stamp) -> None:
        self.stamp = stamp  # of its file
        self.name, self.format, self.shape, self._offset, self.size = entry
        self._mapping, self._whole_shape, self._rows = mapping, self.shape, slice(None)

    @property
    def data(self) -> NDArray[np.uint8]:
        """By matrix, row and byte."""
        *groups, rows, columns = 1, *self._whole_shape
        shape = math.prod(groups), *gguf.quant_shape_to_byte_shape((rows, columns), self.format)
        whole = np.frombuffer(self._mapping, np.uint8, math.prod(shape), self._offset)
        return whole.reshape(shape)[:, self._rows]

    @property
    def place(self) -> tuple[int, int]:
        """In bytes: where its first matrix begins in the file, and how far apart they lie."""
        row_bytes = self.data.shape[2]
        return self._offset + (self._rows.start or 0) * row_bytes, self._whole_shape[-2] * row_bytes

    def reshaped(self, *shape: int) -> "Tensor":
        """With axes of length 1 added or dropped."""
        view = copy(self)
        view.shape = view._whole_shape = shape
        return view

    def part(self, first: int, count: int) -> "Tensor":
        """Some rows of each of its matrices."""
        view = copy(self)
        view.shape = (*self.shape[:-2], count, self.shape[-1])
        view._rows = slice(first, first + count)
        view.size = self.size // self.shape[-2] * count
        return view

    def to_floats(self) -> NDArray[np.float32]:
        try:
            values = gguf.dequantize(np.ascontiguousarray(self.data), self.format)
        except NotImplementedError:
            raise self.unsupported() from None
        return np.array(values, np.float32).reshape(self.shape)

    def unsupported(self) -> ModelError:
        return ModelError(
            f"tensor {self.name} is in the {self.format.name} format, which is not supported; "
            f"{_OTHER_FORMATS}"
        )

    def release(self) -> None:
        """Unmap the pages that have been read, so that repacked weights are held only once."""
        self._mapping.madvise(mmap.MADV_DONTNEED)


@dataclass
class ModelFile:
    path: Path
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]
    overridden: bool = False  # so a bad value may not be the file's fault
    stamps: tuple[Stamp, ...] = ()  # of its parts, as they were when they were opened

    @classmethod
    def open(cls, path: Path) -> "ModelFile":
        paths = [path.parent / name for name in shard_names(path.name)]
        parts = [_open_part(part) for part in paths]
        tensors = {tensor.name: tensor for _, own, _ in parts for tensor in own}
        model = cls(paths[0], parts[0][0], tensors, stamps=tuple(part[2] for part in parts))
        if (count := model.get("split.count", int, 0)) > len(parts):
            raise ModelError(
                f"{path} is one of {count} parts; keep them in one folder, "
                f"named like NAME-00001-of-{count:05}.gguf"
            )
        if len(model.tensors) != sum(len(own) for _, own, _ in parts):
            raise model.corrupt("a tensor appears twice")
        return model

    @property
    def size(self) -> int:
        return sum(tensor.size for tensor in self.tensors.values())

    @property
    def parameters(self) -> int:
        return sum(math.prod(tensor.shape) for tensor in self.tensors.values())

    @property
    def quantization(self) -> str:
        """The name of its mix of formats, such as Q4_K_M."""
        names = {int(kind): kind.name.partition("_")[2] for kind in gguf.LlamaFileType}
        return names.get(self.get("general.file_type", int, -1), "unknown")

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """A metadata value. Without a default, the key is required."""
        value = self.metadata.get(key, default)
        if kind is float and isinstance(value, int):
            value = float(value)
        if not isinstance(value, kind):
            raise self.corrupt(f"{key} is {'missing' if value is None else 'of the wrong type'}")
        return value

    def get_list(self, key: str, kind: type[T], default: list[T] | None = None) -> list[T]:
        values = self.get(key, list, default)
        if values and not isinstance(values[0], kind):  # an array has one type
            raise self.corrupt(f"{key} is of the wrong type")
        return values

    def corrupt(self, problem: str) -> ModelError:
        if self.overridden:
            return ModelError(f"{self.path} cannot run with --override-kv as given ({problem})")
        return _damaged(self.path, f"corrupt ({problem})")


def _open_part(path: Path) -> tuple[dict[str, Any], list[Tensor], Stamp]:
    try:
        with path.open("rb") as file:
            start = file.read(64)
            if not start.startswith(MAGIC):
                raise ModelError(f"{path} is not a GGUF file; {_remedy_for(path, start)}")
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            stamp = Stamp.of(path, file.fileno())
        metadata, entries = parse_header(mapping)
    except FileNotFoundError:
        raise ModelError(f"{path} does not exist; check the path, or download it") from None
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    except HeaderError as error:
        raise _damaged(path, str(error)) from None
    except UnknownFormatError as error:
        raise ModelError(f"{path}: {error}; {_OTHER_FORMATS}") from None
    return metadata, [Tensor(entry, mapping, stamp) for entry in entries], stamp


def _damaged(path: Path, state: str) -> ModelError:
    return ModelError(f"{path} is {state}; download or convert it again")


def _remedy_for(path: Path, start: bytes) -> str:
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, so run `git lfs pull`"
    if start.lstrip().startswith(b"<"):
        return "it is a web page, so download the raw file"
    if path.suffix in (".safetensors", ".json"):
        return "for a checkpoint, name its folder"
    return "download it again" if start else "it is empty, so download it again"
