"""Takes models out of the caches, and nothing that another model needs."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stretto.core.errors import ModelError
from stretto.weights import conversions, hub
from stretto.weights.inventory import Cached
from stretto.weights.locate import gguf_models
from stretto.weights.locate_projector import absence_note, is_projector
from stretto.weights.locate_voice import is_piper_voice, voice_files
from stretto.weights.model_file import shard_names


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"cannot delete {error.filename}: {error.strerror}") from None


def files_of(model: Cached) -> set[Path]:
    """In every revision and cache."""
    names = voice_files(model.file) if is_piper_voice(model.file) else shard_names(model.file)
    if model.own:
        return set(map(model.own.with_name, names))
    copies = hub.cached_files(model.repository)
    return {copy[name] for copy in copies for name in names if name in copy}


@explained()
def remove_model(model: Cached) -> None:
    """A projector goes with the last model of its repository."""
    files = files_of(model)
    remove_files(files | set(map(absence_note, files)))
    if not model.own:
        copies = hub.cached_files(model.repository)
        if not any(map(gguf_models, copies)):
            remove_files({copy[name] for copy in copies for name in filter(is_projector, copy)})
    elif model.repository:
        conversions.remove_unused_projector(model.repository)
    else:
        with suppress(OSError):
            model.own.parent.rmdir()


def remove_files(paths: Collection[Path]) -> None:
    """In the Hub's layout a file links to a blob, which goes with its last link."""
    links = {path: blob for path in paths if (blob := _blob_of(path))}
    for cache in {blob.parents[2] for blob in links.values()}:
        _remove_by_library(cache, links)
    for path in paths:
        path.unlink(missing_ok=True)
    for blob in links.values():  # the library passes over a repository with any flaw
        if blob not in map(_blob_of, blob.parents[1].glob("snapshots/**/*")):
            blob.unlink(missing_ok=True)


def _blob_of(path: Path) -> Path | None:
    """A link to anywhere else is to a file of the user's."""
    if not path.is_symlink():
        return None
    link, target = _place(path), _place(path.parent / path.readlink())
    is_blob = target.parent.name == "blobs" and link.is_relative_to(target.parents[1] / "snapshots")
    return target if is_blob else None


def _remove_by_library(cache: Path, links: Collection[Path]) -> None:
    """Only it knows the store in which repositories share their blobs."""
    from huggingface_hub import scan_cache_dir

    scanned, places = scan_cache_dir(cache), set(map(_place, links))
    revisions = (revision for repository in scanned.repos for revision in repository.revisions)
    files = (file for revision in revisions for file in revision.files)
    scanned.delete_files(*(file for file in files if _place(file.file_path) in places)).execute()


def _place(path: Path) -> Path:
    """Where it is itself, and not where it may lead."""
    return path.parent.resolve() / path.name
