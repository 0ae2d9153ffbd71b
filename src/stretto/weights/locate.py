"""From what a user calls a model to a GGUF file, downloading and converting only if needed."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from stretto.core.errors import ModelError
from stretto.core.folders import local_path
from stretto.core.settings import OUTPUT_TYPES
from stretto.weights import conversions, hub
from stretto.weights.cache_paths import download_path
from stretto.weights.download import download_model, file_name
from stretto.weights.hub import ONLINE, Remote
from stretto.weights.hub_checkpoints import cached_checkpoint, fetch_checkpoint
from stretto.weights.locate_voice import (
    cached_voice,
    fetch_voice,
    is_piper_voice,
    voice_files,
    voices_among,
)
from stretto.weights.model_file import ModelFile, shard_names

_USUAL_QUANTS = ("Q4_K_M", "Q8_0")
_NOT_A_MODEL = re.compile(r"mmproj|imatrix", re.IGNORECASE)


def is_repository(name: str) -> bool:
    """For names that may be either: a path wins if it exists, or if it looks like a file."""
    base = name.partition(":")[0]
    return bool(hub.REPOSITORY.fullmatch(base)) and not (
        base.lower().endswith(".gguf") or is_piper_voice(base) or Path(base).exists()
    )


@contextmanager
def naming_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"cannot use {error.filename}: {error.strerror}; check the path") from None


@naming_os_errors()
def locate(name: str, remote: Remote = ONLINE) -> Path:
    return locate_on_hub(name, remote) if is_repository(name) else locate_on_disk(name)


@naming_os_errors()
def locate_on_disk(name: str) -> Path:
    """`FILE`, or `CHECKPOINT_FOLDER[:TYPE]`."""
    path, output_type = folder_and_type(name)
    if not path.is_dir():
        if is_repository(name):
            raise ModelError(f"{name} does not exist; for a repository on the Hub, use -hf")
        return path
    return conversions.model_of_folder(path, _output_type(name, output_type))


def folder_and_type(name: str) -> tuple[Path, str]:
    path = local_path(name)
    if not path.exists() and ":" in name:
        folder, _, suffix = str(path).rpartition(":")
        if Path(folder).is_dir():
            return Path(folder), suffix
    return path, ""


@naming_os_errors()
def locate_adapter(name: str, base: ModelFile) -> Path:
    """A GGUF file as it is, or a PEFT folder converted for the model that it will change."""
    path = local_path(name)
    return conversions.adapter_of_folder(path, base) if path.is_dir() else path


@naming_os_errors()
def locate_at_url(url: str, destination: str = "", remote: Remote = ONLINE) -> Path:
    """The file is fetched once, into the cache unless it has a destination."""
    name = file_name(url)
    target = local_path(destination) if destination else download_path(url, name)
    return download_model(url, target, remote)


@naming_os_errors()
def locate_hub_file(name: str, file: str, remote: Remote = ONLINE) -> Path:
    """One GGUF of a repository, with its other parts. It overrules a `:QUANT` in the name."""
    repository = repository_and_quant(name)[0]
    parts = voice_files(file) if is_piper_voice(file) else shard_names(file)
    for copy in hub.cached_files(repository):
        if all(part in copy for part in parts):
            return copy[parts[0]]
    if not set(parts) <= set(names := hub.list_files(repository, remote)):
        choices = ", ".join(gguf_models(names)) or "no GGUF"
        raise ModelError(f"{repository} has no file {file}; it has: {choices}")
    return hub.download(repository, parts, remote)[0]


def repository_and_quant(name: str) -> tuple[str, str]:
    repository, _, quant = name.partition(":")
    if not hub.REPOSITORY.fullmatch(repository) or not re.fullmatch(r"[\w.-]*", quant):
        raise ModelError(f"{name!r} is not a repository; write OWNER/NAME or OWNER/NAME:QUANT")
    return repository, quant


@naming_os_errors()
def locate_on_hub(name: str, remote: Remote = ONLINE) -> Path:
    """`OWNER/REPOSITORY[:QUANT]`, or `:VOICE`. What is on this machine is used without asking."""
    repository, quant = repository_and_quant(name)
    earlier = conversions.earlier_model(repository, quant.lower())
    if earlier and not conversions.should_redo(earlier, repository):
        return earlier.path
    if not earlier and (published := _published(repository, quant, remote)):
        return published
    output_type, folder = _output_type(name, quant), fetch_checkpoint(repository, remote)
    return conversions.model_of_repository(repository, folder, output_type)


def _published(repository: str, quant: str, remote: Remote) -> Path | None:
    """A GGUF or a voice. None if its checkpoint is to be converted instead."""
    if cached := _cached_gguf(repository, quant or _USUAL_QUANTS[0]):
        return cached
    if quant and (cached := cached_voice(repository, quant)):
        return cached

    from stretto.weights.convert.files import checkpoint_files  # slow to import

    convertible = not quant or quant.lower() in OUTPUT_TYPES
    if convertible and cached_checkpoint(repository):
        return None
    try:
        names = hub.list_files(repository, remote)
    except hub.UnreachableError:
        if cached := _cached_gguf(repository, quant) or cached_voice(repository, quant):
            return cached
        raise
    if parts := _choose_gguf(names, quant):
        return _cached_gguf(repository, parts[0]) or hub.download(repository, parts, remote)[0]
    if (models := gguf_models(names)) and not (convertible and checkpoint_files(names)):
        raise ModelError(f"{repository} has no {quant} file; it has: {', '.join(models)}")
    if not checkpoint_files(names) and (voices := voices_among(set(names))):
        return fetch_voice(repository, voices, quant, remote)
    return None


def _cached_gguf(repository: str, quant: str) -> Path | None:
    for copy in hub.cached_files(repository):
        parts = _choose_gguf(copy, quant)
        if parts and all(part in copy for part in parts):
            return copy[parts[0]]
    return None


def gguf_models(names: Collection[str]) -> list[str]:
    """The first part of each model, shortest name first."""
    files = (n for n in names if n.lower().endswith(".gguf") and not _NOT_A_MODEL.search(n))
    return sorted({shard_names(name)[0] for name in files}, key=lambda name: (len(name), name))


def _choose_gguf(names: Collection[str], quant: str) -> list[str]:
    """The parts of the model with this quantization or file name; without one, the usual."""
    models = gguf_models(names)
    for wanted in [quant] if quant else _USUAL_QUANTS:
        if matching := next((model for model in models if has_quant(model, wanted)), None):
            return shard_names(matching)
    return shard_names(models[0]) if models and not quant else []


def has_quant(file: str, quant: str) -> bool:
    return bool(re.search(rf"(^|[-._/]){re.escape(quant)}([-./]|$)", file, re.IGNORECASE))


def _output_type(name: str, asked: str) -> str:
    if asked and asked.lower() not in OUTPUT_TYPES:
        raise ModelError(
            f"{name}: a checkpoint converts to {', '.join(OUTPUT_TYPES)}; "
            "use one of those, or a GGUF repository"
        )
    return asked.lower()
