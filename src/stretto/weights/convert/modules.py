"""What sentence-transformers puts after a model: pooling, dense layers, or a score."""

from pathlib import Path
from typing import Any

from gguf import PoolingType
from pydantic import Field

from stretto.core.errors import ModelError
from stretto.weights.convert.config import Amount, UnsupportedError
from stretto.weights.convert.files import MODULES, WEIGHTS, weight_files
from stretto.weights.convert.stored import open_tensors
from stretto.weights.convert.tensors import FLOATS, Tensors
from stretto.weights.convert.text_files import JsonFile, read_json, read_json_value

_DENSE_NAMES = "dense_2", "dense_3"
# By the name of the mode, or by that of the flag in older files.
_POOLINGS = {
    **dict.fromkeys(("mean", "mean_tokens"), PoolingType.MEAN),
    **dict.fromkeys(("cls", "cls_token"), PoolingType.CLS),
    "lasttoken": PoolingType.LAST,
}


class _Module(JsonFile):
    type: str
    path: str = Field("", pattern=r"^([\w-][\w.-]*)?$")

    @property
    def kind(self) -> str:
        return self.type.rpartition(".")[2]


class Score(JsonFile):
    """The tokens by which a language model says whether a document is relevant."""

    true_token_id: Amount
    false_token_id: Amount | None = None


def has_all_modules(folder: Path) -> bool:
    """False too for an embedder that lists none: transformers alone does not fetch the list."""
    if not (folder / MODULES).exists():
        names = read_json(folder / "config.json").get("architectures")
        bare = isinstance(names, list) and any(str(name).endswith("Model") for name in names)
        # Qwen's embedders say that they are language models, and are saved without a head.
        tensors = (open_tensors(folder / file) for file in weight_files(folder))
        return not (bare or any("embed_tokens.weight" in each for each in tensors))
    files = {"Pooling": "config.json", "LogitScore": "config.json", "Dense": WEIGHTS}
    needed = (folder / m.path / files[m.kind] for m in _listed(folder) if m.kind in files)
    return all(file.is_file() for file in needed)


def _listed(folder: Path) -> list[_Module]:
    if not (path := folder / MODULES).exists():
        return []
    if not isinstance(entries := read_json_value(path), list):
        raise ModelError(f"{path} is not a JSON list; download it again")
    return [_Module.of(path, entry) for entry in entries]


class Modules:
    def __init__(self, folder: Path) -> None:
        self.parameters: dict[str, Any] = {}
        self.tensors: Tensors = {}
        self.score: Score | None = None
        dense_names, previous = iter(_DENSE_NAMES), ""
        for module in _listed(folder):
            own = folder / module.path
            match previous, module.kind:
                case "", "Transformer" if not module.path:
                    pass
                case "Transformer", "Pooling":
                    self.parameters["pooling_type"] = _pooling(own)
                case "Transformer", "LogitScore":
                    self.score = Score.read(own / "config.json")
                case "Pooling" | "Dense", "Dense" if name := next(dense_names, ""):
                    self._add_dense(own, name)
                case "Pooling" | "Dense", "Normalize":  # the request decides that
                    pass
                case _:
                    raise UnsupportedError(f"the module {module.path or module.kind!r:.80}")
            previous = module.kind

    def _add_dense(self, folder: Path, name: str) -> None:
        config = read_json(folder / "config.json")
        if not str(activation := config.get("activation_function", "Tanh")).endswith("Identity"):
            raise UnsupportedError(f"the activation {activation!r:.80} in {folder.name}")
        if config.get("use_residual"):
            raise UnsupportedError(f"use_residual in {folder.name}")
        tensors = open_tensors(folder / WEIGHTS)
        for source, tensor in tensors.items():
            known = (source, len(tensor.shape)) in (("linear.weight", 2), ("linear.bias", 1))
            if not known or tensor.kind != FLOATS:
                raise UnsupportedError(f"the tensor {source!r:.80} in {folder.name}")
            self.tensors[source.replace("linear", name)] = tensor
        if "linear.weight" not in tensors:
            raise ModelError(f"{folder} lacks linear.weight; download it again")
        outputs, inputs = tensors["linear.weight"].shape
        self.parameters |= {f"{name}_feat_in": inputs, f"{name}_feat_out": outputs}


def _pooling(folder: Path) -> int:
    config = read_json(folder / "config.json")
    flags = [key for key, value in config.items() if key.startswith("pooling_mode_") and value]
    modes = config.get("pooling_mode") or [flag.removeprefix("pooling_mode_") for flag in flags]
    mode = " and ".join(map(str, modes)) if isinstance(modes, list) else str(modes)
    if (mode or "mean") not in _POOLINGS:
        raise UnsupportedError(f"the pooling {mode!r:.80}")
    return int(_POOLINGS[mode or "mean"])
