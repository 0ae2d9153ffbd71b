"""Checkpoints and PEFT adapters, each converted once into the cache folder.

The converter is slow to import, and a GGUF file does not need it. So it is imported where used.
"""

import logging
from collections.abc import Callable
from pathlib import Path

from stretto.core.errors import ModelError
from stretto.core.folders import cache_folder
from stretto.core.settings import OUTPUT_TYPES
from stretto.weights import converter_version
from stretto.weights.cache_paths import make_private, short_digest
from stretto.weights.hub_checkpoints import cached_checkpoint
from stretto.weights.model_file import ModelFile

log = logging.getLogger(__name__)

_PROJECTOR_TYPE = "f16"


def model_of_folder(folder: Path, output_type: str) -> Path:
    from stretto.weights.convert import convert, usual_type

    output_type, name = output_type or usual_type(folder), folder.resolve().name
    identity, place = _identity(folder)
    return _up_to_date(
        _model_path(identity, output_type),
        lambda target: convert(folder, target, output_type, name),
        replaces=f"*-{place}-*-{output_type}.gguf",
    )


def projector_of_folder(folder: Path) -> Path | None:
    from stretto.weights.convert import convert_projector, has_projector

    if not has_projector(folder):
        return None
    identity, place = _identity(folder)
    return _up_to_date(
        projector_path(identity),
        lambda target: convert_projector(folder, target, _PROJECTOR_TYPE, folder.resolve().name),
        replaces=f"*-{place}-*.gguf",
    )


def adapter_of_folder(folder: Path, base: ModelFile) -> Path:
    from stretto.weights.convert import convert_adapter
    from stretto.weights.convert.peft import PEFT_FILES

    shapes = {name: tensor.shape for name, tensor in base.tensors.items()}
    settings = {key: v for key, v in base.metadata.items() if not key.startswith("tokenizer.")}
    place = short_digest((folder.resolve(), shapes, settings))
    identity = _named(folder, place, [file for file in PEFT_FILES if (folder / file).exists()])
    return _up_to_date(
        cache_folder() / "adapters" / f"{identity}.gguf",
        lambda target: convert_adapter(folder, base, target),
        replaces=f"*-{place}-*.gguf",
    )


def model_of_repository(repository: str, folder: Path, output_type: str) -> Path:
    """`folder` holds its checkpoint."""
    from stretto.weights.convert import convert, usual_type

    output_type, name = output_type or usual_type(folder), repository.partition("/")[2]
    return _up_to_date(
        _model_path(_flattened(repository), output_type),
        lambda target: convert(folder, target, output_type, name),
    )


def projector_of_repository(repository: str, folder: Path) -> Path:
    from stretto.weights.convert import convert_projector

    name = repository.partition("/")[2]
    return _up_to_date(
        projector_path(_flattened(repository)),
        lambda target: convert_projector(folder, target, _PROJECTOR_TYPE, name),
    )


def earlier_model(repository: str, output_type: str) -> ModelFile | None:
    """The checkpoint may be gone by now, so the file itself tells which type is the usual one."""
    for each in [output_type] if output_type else OUTPUT_TYPES:
        file = _opened(_model_path(_flattened(repository), each))
        if file and (output_type or _usual_type(file) == each):
            return file
    return None


def earlier_projector(repository: str) -> ModelFile | None:
    return _opened(projector_path(_flattened(repository)))


def remove_unused_projector(repository: str) -> None:
    identity = _flattened(repository)
    if not any(_model_path(identity, each).exists() for each in OUTPUT_TYPES):
        projector_path(identity).unlink(missing_ok=True)


def should_redo(earlier: ModelFile, repository: str) -> bool:
    """A better conversion is not worth a download that nobody has asked for."""
    if _is_current(earlier):
        return False
    if cached_checkpoint(repository):
        return True
    log.info("%s is from another converter; delete it to fetch and convert it anew", earlier.path)
    return False


def is_converted(model: Path) -> bool:
    return model.parent == cache_folder() / "models"


def projector_path(identity: str) -> Path:
    return cache_folder() / "projectors" / f"mmproj-{identity}.gguf"


def _model_path(identity: str, output_type: str) -> Path:
    return cache_folder() / "models" / f"{identity}-{output_type}.gguf"


def _up_to_date(target: Path, write: Callable[[Path], None], replaces: str = "") -> Path:
    """`replaces` is a pattern for the files that the folder gave before it changed."""
    if not ((earlier := _opened(target)) and _is_current(earlier)):
        make_private(target.parent)
        write(target)
        for outdated in set(target.parent.glob(replaces)) - {target} if replaces else ():
            outdated.unlink(missing_ok=True)
    return target


def _opened(path: Path) -> ModelFile | None:
    """A damaged file in the cache is only a miss."""
    try:
        return ModelFile.open(path)
    except ModelError:
        return None


def _is_current(file: ModelFile) -> bool:
    return file.metadata.get(converter_version.KEY) == converter_version.VERSION


def _usual_type(file: ModelFile) -> str | None:
    from stretto.weights.convert.families import BY_ARCHITECTURE, HEADS

    family = (BY_ARCHITECTURE | HEADS).get(file.get("general.architecture", str, ""))
    return family.usual_type if family else None


def _flattened(repository: str) -> str:
    return repository.replace("/", "--")


def _identity(folder: Path) -> tuple[str, str]:
    """A name for a checkpoint as it is now, and the part of that which says where it is."""
    from stretto.weights.convert.files import checkpoint_files

    files = [*folder.iterdir(), *folder.glob("[0-9]*/*")]
    names = checkpoint_files([file.relative_to(folder).as_posix() for file in files])
    place = short_digest(folder.resolve())
    return _named(folder, place, names), place


def _named(folder: Path, place: str, files: list[str]) -> str:
    stats = ((name, (folder / name).stat()) for name in files)
    state = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
    return f"{folder.resolve().name[:50]}-{place}-{short_digest(state)}"
