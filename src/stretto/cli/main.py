"""The `stretto` command."""

import importlib
import logging
import os
import sys
from collections.abc import Sequence

from stretto.cli.flags import build_parser
from stretto.core.errors import StrettoError


def main(arguments: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(arguments)
    # NumPy's BLAS would start a thread for each core, and we never call it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("stretto").setLevel(logging.INFO)
    try:
        # Each command imports only what it needs, so that it starts quickly.
        importlib.import_module(f"stretto.cli.{args.command}").run(args)
    except StrettoError as error:
        print(f"stretto: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
