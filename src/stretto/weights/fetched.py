"""What a download adds to the caches, as opposed to what was there."""

from collections.abc import Collection
from pathlib import Path

from stretto.core.folders import cache_folder
from stretto.weights import hub
from stretto.weights.inventory import Cached, named_models
from stretto.weights.removal import explained, files_of, remove_files, remove_model


class Fetched:
    """Made before the download. `leftovers`, from one that has failed, count as its own."""

    def __init__(self, repository: str, leftovers: Collection[Path] = ()) -> None:
        self.repository, self._models = repository, _models_of(repository)
        in_use = {path for model in self._models if not model.own for path in files_of(model)}
        self._leftovers = set(leftovers) - in_use
        present = {path for copy in hub.cached_files(repository) for path in copy.values()}
        self._before = (present | hub.incomplete_files(repository)) - self._leftovers

    def files(self, names: Collection[str]) -> set[Path]:
        """`names` are those that it has reported, as others may be fetching too."""
        copies = hub.cached_files(self.repository)
        paths = {copy[name] for copy in copies for name in (*names, "config.json") if name in copy}
        return paths - self._before | self._leftovers

    @explained()
    def undo(self, names: Collection[str] = ()) -> None:
        for model in _models_of(self.repository) - self._models:
            if model.own:
                remove_model(model)
        remove_files(self.files(names))

    @explained()
    def remove_checkpoint(self, names: Collection[str]) -> None:
        """Unless some of its weights were there before: another program may be using them."""
        if all(path.suffix != ".safetensors" for path in self._before):
            remove_files(self.files(names))

    @explained()
    def sweep(self, process: int) -> None:
        """Removes what a process was writing when it was killed."""
        incomplete = hub.incomplete_files(self.repository) - self._before
        for path in *incomplete, *cache_folder().glob(f"*/.*.{process}.partial"):
            path.unlink(missing_ok=True)


def _models_of(repository: str) -> set[Cached]:
    return {model for model in named_models().values() if model.repository == repository}
