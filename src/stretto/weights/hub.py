"""Repositories on the Hugging Face Hub, and their files that are already on this machine."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import platformdirs

from stretto.core import progress
from stretto.core.errors import ModelError, first_line

log = logging.getLogger(__name__)

REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


class UnreachableError(ModelError):
    """The Hub gave no answer, as opposed to a refusal."""


@dataclass(frozen=True)
class Remote:
    """How the network may be used."""

    token: str | None = field(default=None, repr=False)  # by default HF_TOKEN, or the saved login
    offline: bool = False

    def require_network(self, wanted: str) -> None:
        if self.offline:
            raise UnreachableError(f"{wanted} is not cached; run once without --offline")


ONLINE = Remote()


def cached_files(repository: str) -> list[dict[str, Path]]:
    """Each local copy of the repository, most likely current first, as paths by file name."""
    hub_cache, llama_cache = _caches()
    copies = [
        {file.relative_to(snapshot).as_posix(): file for file in snapshot.rglob("*")}
        for cache in (hub_cache, llama_cache)
        for snapshot in _snapshots(_folder(cache, repository))
    ]
    # Older releases of llama.cpp kept every file in one folder, as OWNER_REPOSITORY_NAME.
    prefix = f"{repository.replace('/', '_')}_"
    copies.append({file.name.removeprefix(prefix): file for file in llama_cache.glob(f"{prefix}*")})
    return [{name: file for name, file in copy.items() if file.is_file()} for copy in copies]


def incomplete_files(repository: str) -> set[Path]:
    return set(_folder(_caches()[0], repository).glob("blobs/*.incomplete"))


def cached_repositories() -> set[str]:
    folders = (folder.name for cache in _caches() for folder in cache.glob("models--*--*"))
    return {name.removeprefix("models--").replace("--", "/", 1) for name in folders}


def _caches() -> tuple[Path, Path]:
    """The Hub's own, and llama.cpp's."""
    from huggingface_hub import constants

    llama_cache = os.environ.get("LLAMA_CACHE") or platformdirs.user_cache_path("llama.cpp")
    return Path(constants.HF_HUB_CACHE), Path(llama_cache)


def _folder(cache: Path, repository: str) -> Path:
    return cache / f"models--{repository.replace('/', '--')}"


def _snapshots(folder: Path) -> list[Path]:
    main = folder / "refs/main"
    current = main.read_text().strip() if main.is_file() else None
    return sorted(
        folder.glob("snapshots/*"),
        key=lambda snapshot: (snapshot.name != current, -snapshot.stat().st_mtime),
    )


def list_files(repository: str, remote: Remote = ONLINE) -> list[str]:
    from huggingface_hub import HfApi

    remote.require_network(repository)
    with _explained(repository):
        files = HfApi(token=remote.token).model_info(repository, timeout=30).siblings
    return [file.rfilename for file in files or []]


def download(repository: str, names: list[str], remote: Remote = ONLINE) -> list[Path]:
    """Fetch files into the Hub's cache, which shows progress and skips what it has."""
    from huggingface_hub import hf_hub_download

    remote.require_network(repository)
    log.info("downloading %s of %s", f"{len(names)} files" if names[1:] else names[0], repository)
    fetch: Callable[..., Any] = partial(hf_hub_download, repository, token=remote.token)
    bars = {}
    with _explained(repository):
        if tell := progress.watcher.get():
            # All sizes are told first, so that the sum does not leap back with each file.
            for file in [fetch(name, dry_run=True) for name in names]:
                if file.will_download:
                    tell(file.filename, 0, size := file.file_size or 0)
                    bars[file.filename] = partial(progress.WatchedBar, tell, file.filename, size)
        return [Path(fetch(name, tqdm_class=bars.get(name))) for name in names]


@contextmanager
def _explained(repository: str) -> Iterator[None]:
    from httpx2 import HTTPError
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise ModelError(
            f"{repository} is gated; accept its terms on the Hub and set HF_TOKEN"
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise _not_found(repository) from None
    except (HTTPError, errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError) as error:
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        if status in (401, 403, 404):
            raise _not_found(repository) from None
        raise UnreachableError(
            f"{repository} is not cached and the Hub cannot be reached ({first_line(error)}); "
            "check the network, or name a local file with -m"
        ) from None
    except OSError as error:
        raise ModelError(
            f"cannot download {repository} ({first_line(error)}); check the disk and try again"
        ) from None


def _not_found(repository: str) -> ModelError:
    return ModelError(
        f"{repository} was not found on the Hub; check the name, or set HF_TOKEN if it is private"
    )
