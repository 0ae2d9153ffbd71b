"""Where downloaded and converted files lie in the cache folder, which only its owner may read."""

import hashlib
from pathlib import Path

from stretto.core.folders import cache_folder


def download_path(source: str, name: str) -> Path:
    make_private(cache_folder() / "downloads")
    return cache_folder() / "downloads" / short_digest(source) / name


def make_private(folder: Path) -> None:
    for private in cache_folder(), folder:
        private.mkdir(mode=0o700, parents=True, exist_ok=True)


def short_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]
