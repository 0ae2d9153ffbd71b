"""`stretto convert`"""

import argparse
import logging
from pathlib import Path

from stretto.core.display import in_units
from stretto.core.errors import ModelError
from stretto.weights.convert import convert
from stretto.weights.locate import fetch_checkpoint, is_repository

log = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> None:
    folder = Path(args.source).expanduser()
    name = folder.resolve().name
    target = Path(args.outfile or f"{name}-{args.outtype}.gguf").expanduser()
    if target.is_dir():
        raise ModelError(f"{target} is a folder; give --outfile the name of a file")
    if is_repository(args.source):
        folder = fetch_checkpoint(args.source)
    elif not folder.is_dir():
        raise ModelError(f"{folder} is not a folder; name a checkpoint's folder, or OWNER/REPO")
    convert(folder, target, args.outtype, name)
    log.info("wrote %s (%s)", target, in_units(target.stat().st_size))
