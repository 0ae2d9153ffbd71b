"""Where files are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder(chosen: str = "") -> Path:
    given = chosen or os.environ.get("STRETTO_CACHE")
    return (local_path(given) if given else platformdirs.user_cache_path("stretto")).absolute()


def local_path(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises on an unknown user)
