"""The `stretto` command."""

import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from stretto.cli.flags.model import SOURCES
from stretto.cli.flags.parser import Given, UsageError, parse
from stretto.cli.logs import start_logging
from stretto.cli.startup import long_lived_objects, prepare_memory
from stretto.core.errors import StrettoError

log = logging.getLogger(__name__)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        _run(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush fails
        return 128 + signal.SIGPIPE
    except (StrettoError, OSError) as error:
        log.critical("stretto: %s", " ".join(str(error).splitlines()))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def _run(arguments: Sequence[str]) -> None:
    given = parse(arguments, os.environ)
    # NumPy's BLAS would start a thread for each core, and we never call it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    start_logging(given)
    for notice in given.notices:
        log.warning(notice)
    # As an exception, so that requests are ended and half-written files removed.
    stopped = 0 if given.command in ("serve", "cluster") else 128 + signal.SIGTERM
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(stopped))
    name = _way_to_serve(given) if given.command == "serve" else given.command
    if name in ("serve", "chat"):
        prepare_memory(given)
    _command(name).run(given)


def _way_to_serve(given: Given) -> str:
    """Only a model in a process of its own can be one of many, or give all its memory back."""
    if not given.keys() & SOURCES:
        return "routing"
    for key in sorted(given.keys() & {"models_folder", "presets", "most_models"}):
        log.warning("%s is ignored: one model is named", given.spellings[key])
    return "routing" if given.get("idle_seconds", -1) > 0 else "serve"


def _command(name: str) -> ModuleType:
    """Each command imports only what it needs, so that it starts quickly."""
    with long_lived_objects():
        return importlib.import_module(f"stretto.cli.{name}")
