"""From a model's name to its projector, downloading and converting only if needed."""

import logging
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from stretto.core.errors import ModelError
from stretto.core.folders import cache_folder, local_path
from stretto.weights import hub
from stretto.weights.hub import ONLINE, Remote
from stretto.weights.locate import (
    cached_checkpoint,
    explained,
    fetch_checkpoint,
    folder_and_type,
    folder_identity,
    is_repository,
    is_sound,
    make_private,
    remove_others,
    short_digest,
)

log = logging.getLogger(__name__)

_TYPES = ("f16", "bf16", "q8_0", "f32")  # the best first


def projector_of(name: str, model: Path, remote: Remote = ONLINE) -> Path | None:
    """`model` is what `locate` made of the name."""
    if is_repository(name):
        return projector_on_hub(name, model, remote)
    return projector_on_disk(name)


@explained()
def projector_on_disk(name: str) -> Path | None:
    """That of a checkpoint's folder. A GGUF file has none."""
    if not (folder := folder_and_type(name)[0]).is_dir():
        return None
    from stretto.weights.convert import has_projector

    if not has_projector(folder):
        return None
    identity, place = folder_identity(folder)
    if not is_sound(target := _path(identity)):
        _convert(folder, target, folder.resolve().name)
        remove_others(target, f"*-{place}-*.gguf")
    return target


@explained()
def named_projector(name: str) -> Path:
    """`FILE`, or `CHECKPOINT_FOLDER`."""
    if not (path := local_path(name)).is_dir():
        return path
    if not (converted := projector_on_disk(name)):
        raise ModelError(
            f"{name} holds no checkpoint with an image or audio encoder; name an mmproj file"
        )
    return converted


@explained()
def projector_on_hub(name: str, model: Path, remote: Remote = ONLINE) -> Path | None:
    """The Hub is asked once for each model: that it has none is kept too."""
    repository = name.partition(":")[0]
    lacking = _path(short_digest(model.resolve())).with_suffix(".none")
    try:
        if model.parent == cache_folder() / "models":
            found = _of_checkpoint(repository, remote, may_ask=not lacking.exists())
        else:
            found = _of_gguf(repository, model, remote, may_ask=not lacking.exists())
    except hub.UnreachableError:
        log.info("the Hub was not asked whether %s has a projector", repository)
        return None
    if not found:
        make_private(lacking.parent)
        lacking.touch()
    return found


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
    files = (name for name in names if "mmproj" in name.lower() and name.lower().endswith(".gguf"))
    return min((f for f in files if PurePosixPath(f).parent in folders), key=rank, default=None)


def _of_checkpoint(repository: str, remote: Remote, *, may_ask: bool) -> Path | None:
    if is_sound(target := _path(repository.replace("/", "--"))):
        return target
    if not may_ask:
        return None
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
    _convert(folder, target, repository.partition("/")[2])
    return target


def _path(identity: str) -> Path:
    return cache_folder() / "projectors" / f"mmproj-{identity}.gguf"


def _convert(folder: Path, target: Path, name: str) -> None:
    from stretto.weights.convert import convert_projector

    make_private(target.parent)
    convert_projector(folder, target, _TYPES[0], name)
