"""From the model flags to a file."""

import argparse
from pathlib import Path

from stretto.weights.locate import locate_on_disk, locate_on_hub


def model_path(args: argparse.Namespace) -> Path:
    return locate_on_disk(args.model) if args.hf_repo is None else locate_on_hub(args.hf_repo)
