"""The GGUF models that the caches hold."""

from pathlib import Path

from stretto.core.folders import cache_folder
from stretto.weights import hub
from stretto.weights.locate import gguf_models


def hub_models() -> list[tuple[str, str]]:
    """Repositories, and the files in them."""
    found = {
        (repository, name)
        for repository in hub.cached_repositories()
        for copy in hub.cached_files(repository)
        for name in gguf_models(copy)
    }
    return sorted(found)


def own_models() -> list[Path]:
    """Those that were converted, or fetched from a URL or a registry."""
    files = [*cache_folder().glob("models/*"), *cache_folder().glob("downloads/*/*")]
    return sorted(map(Path, gguf_models([str(file) for file in files])))
