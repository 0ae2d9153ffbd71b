"""The models in a folder and in the caches, as the values of the flags that load each."""

import os
from pathlib import Path

from stretto.weights.inventory import Cached, stem
from stretto.weights.locate import gguf_models
from stretto.weights.locate_projector import is_projector
from stretto.weights.locate_voice import voices_among

Source = dict[str, object]


def in_folder(folder: Path) -> dict[str, Source]:
    """A file is named without its suffix. A folder holds one model, and gives it its name."""
    names = _names_in(folder := folder.absolute())
    files = {stem(file): file for file in gguf_models(names)} | voices_among(names)
    found: dict[str, Source] = {
        name: {"model": str(folder / file)}
        for name, file in files.items()
        if os.path.isfile(folder / file)  # noqa: PTH113 (pathlib raises on a link it may not follow)
    }
    for name in names:
        if source := _in_own_folder(folder / name):
            found[name] = source
    return found


def in_cache(name: str, model: Cached) -> Source:
    """It is loaded offline, so that no request for a reply starts a download."""
    if not model.repository:
        return {"model": str(model.own)}
    if model.own:
        return {"hf_repo": name, "offline": True}
    return {"hf_repo": model.repository, "hf_file": model.file, "offline": True}


def _in_own_folder(folder: Path) -> Source | None:
    try:
        names = _names_in(folder)
    except OSError:  # a file, or a folder such as lost+found
        return None
    if models := gguf_models(names):
        projectors = [name for name in names if is_projector(name)]
        paired = {"mmproj": str(folder / projectors[0])} if projectors else {}
        return {"model": str(folder / models[0]), **paired}
    if voices := [str(folder / file) for file in voices_among(names).values()]:
        return {"model": voices[0], "voices": voices[1:]}
    is_checkpoint = "config.json" in names and any(n.endswith(".safetensors") for n in names)
    return {"model": str(folder)} if is_checkpoint else None


def _names_in(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
