"""From the model flags to a file."""

from pathlib import Path

from stretto.cli.flags.parser import Given
from stretto.weights.hub import Remote
from stretto.weights.locate import (
    locate,
    locate_at_url,
    locate_hub_file,
    locate_on_disk,
    locate_on_hub,
)


def model_path(given: Given) -> Path:
    """As in llama-server, `-m` names the file in a repository, or where a URL is saved."""
    remote = Remote(given.get("hf_token"), given.get("offline", False))
    if "name" in given:
        return locate(given["name"], remote)
    if "docker_repo" in given:
        from stretto.weights.registry import locate_in_registry  # its HTTP client loads slowly

        return locate_in_registry(given["docker_repo"], remote)
    if "hf_repo" in given:
        if file := given.get("hf_file") or given.get("model"):
            return locate_hub_file(given["hf_repo"], file, remote)
        return locate_on_hub(given["hf_repo"], remote)
    if "model_url" in given:
        return locate_at_url(given["model_url"], given.get("model", ""), remote)
    return locate_on_disk(given["model"])
