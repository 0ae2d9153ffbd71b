"""Model families: one file each, which wires shared blocks over `Ops`."""

from collections.abc import Callable

from stretto.backends.ops import Network
from stretto.core.errors import ModelError
from stretto.models.llama import Llama
from stretto.models.source import Source
from stretto.weights.model_file import ModelFile

_FAMILIES: dict[str, Callable[[Source], Network]] = {"llama": Llama}


def build_network(file: ModelFile, context: int = 0) -> Network:
    """`context` is the longest sequence that will be run; 0 is the model's own limit."""
    if (kind := file.get("general.type", str, "model")) != "model":
        raise ModelError(f"{file.path} is of the type {kind!r}; name the language model itself")
    source = Source(file, context)
    if source.family not in _FAMILIES:
        raise ModelError(
            f"{file.path} is of the family {source.family!r}, which is not supported; "
            f"use one of: {', '.join(_FAMILIES)}"
        )
    network = _FAMILIES[source.family](source)
    source.check_all_used()
    return network
