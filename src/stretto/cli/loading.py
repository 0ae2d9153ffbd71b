"""From the model flags to a file."""

from pathlib import Path

from stretto.chat.projectors import usable_projector
from stretto.cli.flags.parser import Given
from stretto.core.settings import EngineSettings
from stretto.weights.hub import Remote
from stretto.weights.locate import (
    locate,
    locate_at_url,
    locate_hub_file,
    locate_on_disk,
    locate_on_hub,
)
from stretto.weights.locate_projector import named_projector, projector_on_disk, projector_on_hub


def model_path(given: Given) -> Path:
    """As in llama-server, `-m` names the file in a repository, or where a URL is saved."""
    remote = remote_of(given)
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


def voice_paths(given: Given) -> list[Path]:
    return [locate(name, remote_of(given)) for name in given.get("voices", ())]


def projector_path(given: Given, model: Path, settings: EngineSettings) -> str:
    """Empty if there is none. As in llama-server, `--no-mmproj` overrules one that is named."""
    if not given.get("uses_projector", True):
        return ""
    if url := given.get("mmproj_url"):
        return str(locate_at_url(url, given.get("mmproj", ""), remote_of(given)))
    if name := given.get("mmproj"):
        return str(named_projector(name))
    return usable_projector(lambda: _own_projector(given, model), model, settings)


def _own_projector(given: Given, model: Path) -> Path | None:
    if "docker_repo" in given:
        return None
    if "hf_repo" in given:
        return projector_on_hub(given["hf_repo"], model, remote_of(given))
    return None if "model_url" in given else projector_on_disk(given["model"])


def remote_of(given: Given) -> Remote:
    return Remote(given.get("hf_token"), given.get("offline", False))
