"""From a model's name to its projector, downloading and converting only if needed."""

import logging
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from stretto.core.errors import ModelError
from stretto.core.folders import local_path
from stretto.weights import conversions, converter_version, hub
from stretto.weights.cache_paths import make_private, short_digest
from stretto.weights.hub import ONLINE, Remote
from stretto.weights.hub_checkpoints import cached_checkpoint, fetch_checkpoint
from stretto.weights.locate import folder_and_type, is_repository, naming_os_errors

log = logging.getLogger(__name__)

_TYPES = ("f16", "bf16", "q8_0", "f32")  # the best first
_THIS_CONVERTER = str(converter_version.VERSION).encode()


def projector_of(name: str, model: Path, remote: Remote = ONLINE) -> Path | None:
    """`model` is what `locate` made of the name."""
    if is_repository(name):
        return projector_on_hub(name, model, remote)
    return projector_on_disk(name)


@naming_os_errors()
def projector_on_disk(name: str) -> Path | None:
    """That of a checkpoint's folder. A GGUF file has none."""
    folder, _ = folder_and_type(name)
    return conversions.projector_of_folder(folder) if folder.is_dir() else None


@naming_os_errors()
def named_projector(name: str) -> Path:
    """`FILE`, or `CHECKPOINT_FOLDER`."""
    if not (path := local_path(name)).is_dir():
        return path
    if not (converted := projector_on_disk(name)):
        raise ModelError(
            f"{name} holds no checkpoint with an image or audio encoder; name an mmproj file"
        )
    return converted


def projector_on_hub(name: str, model: Path, remote: Remote = ONLINE) -> Path | None:
    """A model runs without it while the Hub cannot be asked."""
    try:
        return fetch_projector(name, model, remote)
    except hub.UnreachableError:
        log.info("the Hub was not asked whether %s has a projector", name.partition(":")[0])
        return None


@naming_os_errors()
def fetch_projector(name: str, model: Path, remote: Remote) -> Path | None:
    """The Hub is asked once for each model: that it has none is kept too."""
    repository = name.partition(":")[0]
    note = absence_note(model)
    is_converted = conversions.is_converted(model)
    may_ask = not note.exists() or (is_converted and _deserves_another_look(note, repository))
    if is_converted:
        found = _of_checkpoint(repository, remote, may_ask=may_ask)
    else:
        found = _of_gguf(repository, model, remote, may_ask=may_ask)
    if may_ask and not found:
        make_private(note.parent)
        note.write_bytes(_THIS_CONVERTER)
    return found


def absence_note(model: Path) -> Path:
    return conversions.projector_path(short_digest(model.resolve())).with_suffix(".none")


def is_projector(name: str) -> bool:
    return "mmproj" in name.lower() and name.lower().endswith(".gguf")


def _deserves_another_look(note: Path, repository: str) -> bool:
    """The converter that found no projector may have known fewer kinds than this one."""
    return note.read_bytes() != _THIS_CONVERTER and bool(cached_checkpoint(repository))


def _of_gguf(repository: str, model: Path, remote: Remote, *, may_ask: bool) -> Path | None:
    copies = hub.cached_files(repository)
    own = next((name for copy in copies for name in copy if copy[name] == model), model.name)
    for copy in copies:
        if chosen := _choose(copy, own):
            return copy[chosen]
    if may_ask and (chosen := _choose(hub.list_files(repository, remote), own)):
        return _downloaded(repository, chosen, remote)
    return None


def _downloaded(repository: str, name: str, remote: Remote) -> Path:
    try:
        return hub.download(repository, [name], remote)[0]
    except hub.UnreachableError:  # it is known to exist by now, so this deserves a warning
        raise ModelError(f"cannot download {name}; check the network") from None


def _choose(names: Collection[str], model: str) -> str | None:
    """Of those in the model's folder or above it, the nearest, in the best type."""

    def rank(name: str) -> tuple[int, int, int, str]:
        words = re.split(r"[-./]|_(?!\d)", name.lower())
        kind = next((at for at, each in enumerate(_TYPES) if each in words), len(_TYPES))
        return -name.count("/"), kind, len(name), name

    folders = PurePosixPath(model).parents
    files = filter(is_projector, names)
    return min((f for f in files if PurePosixPath(f).parent in folders), key=rank, default=None)


def _of_checkpoint(repository: str, remote: Remote, *, may_ask: bool) -> Path | None:
    if earlier := conversions.earlier_projector(repository):
        if conversions.should_redo(earlier, repository):
            with suppress(hub.UnreachableError):
                return _converted(repository, remote)
        return earlier.path
    return _converted(repository, remote) if may_ask else None


def _converted(repository: str, remote: Remote) -> Path | None:
    from stretto.weights.convert import has_projector
    from stretto.weights.convert.files import checkpoint_files

    # If the checkpoint is gone, its weights are fetched again only for a reason.
    if not cached_checkpoint(repository):
        (config,) = hub.download(repository, ["config.json"], remote)
        if not re.search(b'"(vision|audio)_config"', config.read_bytes()):
            return None
    if not has_projector(folder := fetch_checkpoint(repository, remote)):
        return None
    if not any(folder.glob("*processor_config.json")):  # whoever fetched it needed only text
        names = checkpoint_files(hub.list_files(repository, remote))
        folder = hub.download(repository, names, remote)[0].parent
    return conversions.projector_of_repository(repository, folder)
