"""A repository's safetensors checkpoint, in the Hub's cache."""

import contextvars
from pathlib import Path

from stretto.core.errors import ModelError
from stretto.weights import hub
from stretto.weights.hub import ONLINE, Remote


def fetch_checkpoint(repository: str, remote: Remote = ONLINE, *, any_family: bool = False) -> Path:
    """The folder of a repository's safetensors checkpoint. A projector may be of any family."""
    from stretto.weights.convert.checkpoint import text_config
    from stretto.weights.convert.families import known_family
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
    if not any_family:
        # It is refused before its weights come, and before a watcher of progress hears of a start.
        [config] = contextvars.Context().run(hub.download, repository, ["config.json"], remote)
        known_family(repository, text_config(config.parent))
    return hub.download(repository, names, remote)[0].parent


def cached_checkpoint(repository: str) -> Path | None:
    from stretto.weights.convert.files import is_complete

    configs = (copy.get("config.json") for copy in hub.cached_files(repository))
    return next((file.parent for file in configs if file and is_complete(file.parent)), None)
