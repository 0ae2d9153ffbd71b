"""A Hugging Face checkpoint folder: its JSON files and its tensors."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stretto.core.errors import ModelError, first_line
from stretto.weights.convert.config import GenerationConfig, ModelConfig

_INDEX, _SINGLE = "model.safetensors.index.json", "model.safetensors"
_REQUIRED = ("config.json", "tokenizer.json", "tokenizer_config.json")
_OPTIONAL = (
    _INDEX,
    "generation_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
)
_FLOAT_TYPES = ("F32", "F16", "BF16")


def checkpoint_files(names: Collection[str]) -> list[str]:
    """Those of a repository's files that conversion reads; the weights come last."""
    weights = sorted(n for n in names if n.startswith("model") and n.endswith(".safetensors"))
    weights = [name for name in weights if "/" not in name]
    if not weights or "config.json" not in names:
        return []
    return [name for name in (*_REQUIRED, *_OPTIONAL) if name in names] + weights


def is_complete(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (*_REQUIRED, *_weight_files(folder)))


def read_text(path: Path) -> str:
    """A text file in UTF-8 or, as Windows saves some, in UTF-16, with any line endings."""
    try:
        data = path.read_bytes()
        utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}; download it again") from None
    except UnicodeDecodeError:
        raise ModelError(f"{path} is not UTF-8 text; save it as that") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path, *, required: bool = True) -> dict[str, Any]:
    if not required and not path.exists():
        return {}
    try:
        value = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON ({error}); repair or download it") from None
    if not isinstance(value, dict):
        raise ModelError(f"{path} is not a JSON object; download it again")
    return value


def _weight_files(folder: Path) -> list[str]:
    shards = read_json(folder / _INDEX, required=False).get("weight_map")
    if not isinstance(shards, dict):
        return [_SINGLE]
    return sorted({Path(str(name)).name for name in shards.values()})


def model_type(folder: Path) -> str:
    if not (folder / "config.json").exists():
        raise ModelError(
            f"{folder} has no config.json; name a checkpoint's folder, or a GGUF file itself"
        )
    return str(read_json(folder / "config.json").get("model_type", "unnamed"))


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
        from safetensors import SafetensorError, safe_open

        self.folder = folder
        path = folder / "config.json"
        self.config = ModelConfig.of(path, read_json(path))
        path = folder / "generation_config.json"
        self.generation = GenerationConfig.of(path, read_json(path, required=False))
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._files: dict[str, Any] = {}
        for path in (folder / name for name in _weight_files(folder)):
            try:
                file = safe_open(str(path), framework="numpy")
            except (OSError, SafetensorError) as error:
                raise ModelError(
                    f"{path} is missing, cut off or corrupt ({first_line(error)}); "
                    "download it again"
                ) from None
            for name in file.keys():  # noqa: SIM118 (not a mapping)
                header = file.get_slice(name)
                if header.get_dtype() not in _FLOAT_TYPES:
                    raise ModelError(
                        f"{path} is already quantized ({name} is {header.get_dtype()}); "
                        "use the original checkpoint, or a GGUF"
                    )
                self.shapes[name], self._files[name] = tuple(header.get_shape()), file

    def read(self, name: str) -> NDArray[np.float32]:
        return np.asarray(self._files[name].get_tensor(name), np.float32)
