"""`stretto convert`"""

import logging
from pathlib import Path

from stretto.cli.flags.parser import Given
from stretto.core.display import in_units
from stretto.core.errors import ModelError
from stretto.core.folders import local_path
from stretto.weights.convert import convert, convert_projector, usual_type
from stretto.weights.hub_checkpoints import fetch_checkpoint
from stretto.weights.locate import is_repository

log = logging.getLogger(__name__)


def run(given: Given) -> None:
    source, outfile = given["source"], given.get("outfile")
    folder = local_path(source)
    name = folder.resolve().name
    is_projector = given.get("writes_projector", False)
    if outfile:
        _check(local_path(outfile))  # before a long download
    if is_repository(source):
        if ":" in source:
            raise ModelError(f"{source}: name only the repository, and the type with --outtype")
        folder = fetch_checkpoint(source, any_family=is_projector)
    elif not folder.is_dir():
        raise ModelError(f"{folder} is not a folder; name a checkpoint's folder, or OWNER/REPO")
    output_type = given.get("outtype") or ("f16" if is_projector else usual_type(folder))
    prefix = "mmproj-" if is_projector else ""
    _check(target := local_path(outfile or f"{prefix}{name}-{output_type}.gguf"))
    (convert_projector if is_projector else convert)(folder, target, output_type, name)
    log.info("wrote %s (%s)", target, in_units(target.stat().st_size))


def _check(target: Path) -> None:
    if target.exists() and not target.is_file():
        raise ModelError(f"{target} is a folder or a device; give --outfile the name of a file")
