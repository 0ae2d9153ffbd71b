"""The `stretto` command."""

import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from stretto.cli.flags import build_parser
from stretto.cli.startup import long_lived_objects
from stretto.core.errors import StrettoError


def main(arguments: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(arguments)
    # NumPy's BLAS would start a thread for each core, and we never call it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("stretto").setLevel(logging.INFO)
    # As an exception, so that requests are ended and half-written files removed.
    stopped = 0 if args.command == "serve" else 128 + signal.SIGTERM
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(stopped))
    try:
        _command(args.command).run(args)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush fails
        return 128 + signal.SIGPIPE
    except (StrettoError, OSError) as error:
        print(f"stretto: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def _command(name: str) -> ModuleType:
    """Each command imports only what it needs, so that it starts quickly."""
    with long_lived_objects():
        return importlib.import_module(f"stretto.cli.{name}")
