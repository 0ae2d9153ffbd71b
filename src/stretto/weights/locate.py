"""From what a user calls a model to a GGUF file, downloading and converting only if needed.

The converter is slow to import, and a GGUF file does not need it. So it is imported where used.
"""

import hashlib
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from stretto.core.errors import ModelError
from stretto.core.folders import cache_folder, local_path
from stretto.core.settings import OUTPUT_TYPES
from stretto.weights import hub
from stretto.weights.download import download_model, file_name
from stretto.weights.hub import ONLINE, Remote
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
def explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"cannot use {error.filename}: {error.strerror}; check the path") from None


@explained()
def locate(name: str, remote: Remote = ONLINE) -> Path:
    return locate_on_hub(name, remote) if is_repository(name) else locate_on_disk(name)


@explained()
def locate_on_disk(name: str) -> Path:
    """`FILE`, or `CHECKPOINT_FOLDER[:TYPE]`."""
    path, output_type = folder_and_type(name)
    if not path.is_dir():
        if is_repository(name):
            raise ModelError(f"{name} does not exist; for a repository on the Hub, use -hf")
        return path
    return _converted_folder(path, _output_type(name, output_type))


def folder_and_type(name: str) -> tuple[Path, str]:
    path = local_path(name)
    if not path.exists() and ":" in name:
        folder, _, suffix = str(path).rpartition(":")
        if Path(folder).is_dir():
            return Path(folder), suffix
    return path, ""


def folder_identity(folder: Path) -> tuple[str, str]:
    """A name for a checkpoint as it is now, and the part of that which says where it is."""
    from stretto.weights.convert.files import checkpoint_files

    files = [*folder.iterdir(), *folder.glob("[0-9]*/*")]
    state = _state(folder, checkpoint_files([f.relative_to(folder).as_posix() for f in files]))
    name, place = folder.resolve().name, short_digest(folder.resolve())
    return f"{name[:50]}-{place}-{short_digest(state)}", place


def _converted_folder(folder: Path, output_type: str) -> Path:
    from stretto.weights.convert import usual_type

    output_type = output_type or usual_type(folder)
    identity, place = folder_identity(folder)
    target = _converted_path(identity, output_type)
    if not is_sound(target):
        _convert_into_cache(folder, target, output_type, folder.resolve().name)
        remove_others(target, f"*-{place}-*-{output_type}.gguf")
    return target


@explained()
def locate_adapter(name: str, base: ModelFile) -> Path:
    """A GGUF file as it is, or a PEFT folder converted for the model that it will change."""
    if not (folder := local_path(name)).is_dir():
        return folder
    from stretto.weights.convert import convert_adapter
    from stretto.weights.convert.peft import PEFT_FILES

    shapes = {name: tensor.shape for name, tensor in base.tensors.items()}
    settings = {key: v for key, v in base.metadata.items() if not key.startswith("tokenizer.")}
    place = short_digest((folder.resolve(), shapes, settings))
    state = _state(folder, [file for file in PEFT_FILES if (folder / file).exists()])
    title = folder.resolve().name[:50]
    target = cache_folder() / "adapters" / f"{title}-{place}-{short_digest(state)}.gguf"
    if not is_sound(target):
        make_private(target.parent)
        convert_adapter(folder, base, target)
        remove_others(target, f"*-{place}-*.gguf")
    return target


def _state(folder: Path, names: list[str]) -> list[tuple[str, int, int]]:
    stats = ((name, (folder / name).stat()) for name in names)
    return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]


def remove_others(kept: Path, pattern: str) -> None:
    for outdated in set(kept.parent.glob(pattern)) - {kept}:
        outdated.unlink(missing_ok=True)


@explained()
def locate_at_url(url: str, destination: str = "", remote: Remote = ONLINE) -> Path:
    """The file is fetched once, into the cache unless it has a destination."""
    name = file_name(url)
    target = local_path(destination) if destination else download_path(url, name)
    return download_model(url, target, remote)


def download_path(source: str, name: str) -> Path:
    make_private(cache_folder() / "downloads")
    return cache_folder() / "downloads" / short_digest(source) / name


@explained()
def locate_hub_file(name: str, file: str, remote: Remote = ONLINE) -> Path:
    """One GGUF of a repository, with its other parts. It overrules a `:QUANT` in the name."""
    repository = _repository_and_quant(name)[0]
    parts = voice_files(file) if is_piper_voice(file) else shard_names(file)
    for copy in hub.cached_files(repository):
        if all(part in copy for part in parts):
            return copy[parts[0]]
    if not set(parts) <= set(names := hub.list_files(repository, remote)):
        choices = ", ".join(gguf_models(names)) or "no GGUF"
        raise ModelError(f"{repository} has no file {file}; it has: {choices}")
    return hub.download(repository, parts, remote)[0]


def _repository_and_quant(name: str) -> tuple[str, str]:
    repository, _, quant = name.partition(":")
    if not hub.REPOSITORY.fullmatch(repository) or not re.fullmatch(r"[\w.-]*", quant):
        raise ModelError(f"{name!r} is not a repository; write OWNER/NAME or OWNER/NAME:QUANT")
    return repository, quant


@explained()
def locate_on_hub(name: str, remote: Remote = ONLINE) -> Path:
    """`OWNER/REPOSITORY[:QUANT]`, or `:VOICE`. What is on this machine is used without asking."""
    repository, quant = _repository_and_quant(name)
    identity = repository.replace("/", "--")
    if converted := _earlier_conversion(identity, quant.lower()):
        return converted
    if cached := _cached_gguf(repository, quant or _USUAL_QUANTS[0]):
        return cached
    if cached := cached_voice(repository, quant):
        return cached

    from stretto.weights.convert import usual_type
    from stretto.weights.convert.files import checkpoint_files

    convertible = not quant or quant.lower() in OUTPUT_TYPES
    if not (convertible and cached_checkpoint(repository)):
        try:
            names = hub.list_files(repository, remote)
        except hub.UnreachableError:
            if cached := _cached_gguf(repository, quant):
                return cached
            raise
        if parts := _choose_gguf(names, quant):
            return _cached_gguf(repository, parts[0]) or hub.download(repository, parts, remote)[0]
        if _choose_gguf(names, "") and not (convertible and checkpoint_files(names)):
            choices = ", ".join(gguf_models(names))
            raise ModelError(f"{repository} has no {quant} file; it has: {choices}")
        if not checkpoint_files(names) and (voices := voices_among(set(names))):
            return fetch_voice(repository, voices, quant, remote)
    asked, folder = _output_type(name, quant), fetch_checkpoint(repository, remote)
    output_type = asked or usual_type(folder)
    converted = _converted_path(identity, output_type)
    _convert_into_cache(folder, converted, output_type, repository.partition("/")[2])
    return converted


def _earlier_conversion(identity: str, asked: str) -> Path | None:
    """The checkpoint may be gone by now, so the file itself tells which type is the usual one."""
    if asked:
        return path if is_sound(path := _converted_path(identity, asked)) else None
    for output_type in OUTPUT_TYPES:
        if is_sound(path := _converted_path(identity, output_type)):
            from stretto.weights.convert.families import BY_ARCHITECTURE, HEADS

            architecture = ModelFile.open(path).get("general.architecture", str, "")
            family = (BY_ARCHITECTURE | HEADS).get(architecture)
            if family and family.usual_type == output_type:
                return path
    return None


def fetch_checkpoint(repository: str, remote: Remote = ONLINE) -> Path:
    """The folder of a repository's safetensors checkpoint."""
    from stretto.weights.convert.files import checkpoint_files, is_head, refuse_pickles
    from stretto.weights.convert.modules import has_all_modules

    if (cached := cached_checkpoint(repository)) and (is_head(cached) or has_all_modules(cached)):
        return cached
    try:
        listed = hub.list_files(repository, remote)
    except hub.UnreachableError:
        if cached:
            return cached
        raise
    refuse_pickles(repository, listed)
    if not (names := checkpoint_files(listed)):
        raise ModelError(f"{repository} has no model in GGUF or safetensors; choose another")
    return hub.download(repository, names, remote)[0].parent


def cached_checkpoint(repository: str) -> Path | None:
    from stretto.weights.convert.files import is_complete

    configs = (copy.get("config.json") for copy in hub.cached_files(repository))
    return next((file.parent for file in configs if file and is_complete(file.parent)), None)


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
        pattern = re.compile(rf"(^|[-._/]){re.escape(wanted)}([-./]|$)", re.IGNORECASE)
        if matching := next(filter(pattern.search, models), None):
            return shard_names(matching)
    return shard_names(models[0]) if models and not quant else []


def _output_type(name: str, asked: str) -> str:
    if asked and asked.lower() not in OUTPUT_TYPES:
        raise ModelError(
            f"{name}: a checkpoint converts to {', '.join(OUTPUT_TYPES)}; "
            "use one of those, or a GGUF repository"
        )
    return asked.lower()


def _converted_path(identity: str, output_type: str) -> Path:
    return cache_folder() / "models" / f"{identity}-{output_type}.gguf"


def _convert_into_cache(folder: Path, target: Path, output_type: str, name: str) -> None:
    from stretto.weights.convert import convert

    make_private(target.parent)
    convert(folder, target, output_type, name)


def make_private(folder: Path) -> None:
    for private in cache_folder(), folder:
        private.mkdir(mode=0o700, parents=True, exist_ok=True)


def is_sound(converted: Path) -> bool:
    """A damaged file in the cache is only a miss."""
    try:
        ModelFile.open(converted)
    except ModelError:
        return False
    return True


def short_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]
