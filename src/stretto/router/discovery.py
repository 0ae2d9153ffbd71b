"""The models in a folder and in the caches: by name, the values of the flags that load each."""

import os
import re
from pathlib import Path, PurePosixPath

from stretto.core.settings import OUTPUT_TYPES
from stretto.weights import hub
from stretto.weights.inventory import hub_models, own_models
from stretto.weights.locate import gguf_models
from stretto.weights.locate_voice import voices_among

Source = dict[str, object]

_SUFFIX = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$", re.IGNORECASE)
_QUANT = re.compile(r"[-.]([A-Z0-9_]+)$", re.IGNORECASE)
_CONVERTED = re.compile(rf"(.+?)--(.+)-({'|'.join(OUTPUT_TYPES)})")


def in_folder(folder: Path) -> dict[str, Source]:
    """A file is named without its suffix. A folder holds one model, and gives it its name."""
    names = _names_in(folder := folder.absolute())
    files = {_stem(file): file for file in gguf_models(names)} | voices_among(names)
    found: dict[str, Source] = {
        name: {"model": str(folder / file)}
        for name, file in files.items()
        if os.path.isfile(folder / file)  # noqa: PTH113 (pathlib raises on a link it may not follow)
    }
    for name in names:
        if source := _in_own_folder(folder / name):
            found[name] = source
    return found


def in_caches() -> dict[str, Source]:
    """By the names that `-hf` takes. They are loaded offline, so no request starts a download."""
    found: dict[str, Source] = {}
    for path in own_models():
        if path.parent.name != "models":
            found[_stem(path.name)] = {"model": str(path)}
        elif converted := _CONVERTED.fullmatch(path.stem):
            name = f"{converted[1]}/{converted[2]}:{converted[3].upper()}"
            found[name] = {"hf_repo": name, "offline": True}
    files = [(repository, _quant(file), file) for repository, file in hub_models()]
    for repository in sorted(hub.cached_repositories()):
        for copy in hub.cached_files(repository):
            files += [(repository, *voice) for voice in voices_among(copy).items()]
    for repository, tag, file in files:
        source: Source = {"hf_repo": repository, "hf_file": file, "offline": True}
        if found.setdefault(f"{repository}:{tag}", source) != source:
            found[f"{repository}:{_stem(file)}"] = source
    return found


def _in_own_folder(folder: Path) -> Source | None:
    try:
        names = _names_in(folder)
    except OSError:  # a file, or a folder such as lost+found
        return None
    if models := gguf_models(names):
        projectors = [name for name in names if re.search(r"mmproj.*\.gguf$", name, re.IGNORECASE)]
        paired = {"mmproj": str(folder / projectors[0])} if projectors else {}
        return {"model": str(folder / models[0]), **paired}
    if voices := [str(folder / file) for file in voices_among(names).values()]:
        return {"model": voices[0], "voices": voices[1:]}
    is_checkpoint = "config.json" in names and any(n.endswith(".safetensors") for n in names)
    return {"model": str(folder)} if is_checkpoint else None


def _names_in(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


def _stem(file: str) -> str:
    return _SUFFIX.sub("", PurePosixPath(file).name)


def _quant(file: str) -> str:
    return found[1].upper() if (found := _QUANT.search(_stem(file))) else _stem(file)
