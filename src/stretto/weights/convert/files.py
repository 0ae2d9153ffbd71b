"""Which files make up a checkpoint."""

import re
from collections.abc import Collection
from pathlib import Path

from stretto.core.errors import ModelError
from stretto.weights.convert.text_files import Json, read_json

MODULES, WEIGHTS, TEKKEN = "modules.json", "model.safetensors", "tekken.json"
_INDEX = "model.safetensors.index.json"
_REQUIRED = ("config.json", "tokenizer.json", "tokenizer_config.json")
VOCODER = "decoder.pth"  # Soprano's
_OPTIONAL = (
    _INDEX,
    MODULES,
    "generation_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
    VOCODER,
    "README.md",  # all that tells Qwen3's reranker from a chat model, besides its name
)
_OF_A_MODULE = re.compile(r"\d+_\w+/(config\.json|model\.safetensors)")


def checkpoint_files(names: Collection[str]) -> list[str]:
    """Those of a repository's files that conversion reads; the weights come last."""
    weights = sorted(n for n in names if n.startswith("model") and n.endswith(".safetensors"))
    weights = [name for name in weights if "/" not in name]
    if not weights or "config.json" not in names:
        return []
    small = [name for name in (*_required(names), *_OPTIONAL) if name in names]
    return small + sorted(filter(_OF_A_MODULE.fullmatch, names)) + weights


def is_complete(folder: Path) -> bool:
    required = () if is_head(folder) else _required([path.name for path in folder.iterdir()])
    return all((folder / name).is_file() for name in (*required, *weight_files(folder)))


def has_only_tekken(names: Collection[str]) -> bool:
    return TEKKEN in names and "tokenizer.json" not in names


def _required(names: Collection[str]) -> tuple[str, ...]:
    return ("config.json", TEKKEN) if has_only_tekken(names) else _REQUIRED


def is_head(folder: Path) -> bool:
    return head_kind(read_json(folder / "config.json", required=False)) is not None


def head_kind(config: Json) -> str | None:
    """If it only drafts for another model. Its model_type is then that of an ordinary one."""
    names = str(config.get("architectures")).lower()
    if "dflash" in names or "dflash_config" in config:
        return "dflash"
    return "eagle3" if "eagle3" in names or "draft_vocab_size" in config else None


def refuse_pickles(place: object, names: Collection[str]) -> None:
    pickles = sorted(name for name in names if re.fullmatch(r"pytorch_model.*\.bin", name))
    if pickles and not checkpoint_files(names):
        raise ModelError(
            f"{place} has its weights only as {pickles[0]}, a pickle, which is not read since it "
            f"can run code; save them as {WEIGHTS}, or use a GGUF"
        )


def weight_files(folder: Path) -> list[str]:
    shards = read_json(folder / _INDEX, required=False).get("weight_map")
    if not isinstance(shards, dict):
        return [WEIGHTS]
    return sorted({Path(str(name)).name for name in shards.values()})
