"""`--mlock`: keeps a loaded model out of swap."""

import ctypes
import logging
import os
import resource
import sys

from stretto.cli.flags.parser import Given

log = logging.getLogger(__name__)

_MCL_CURRENT, _MCL_ONFAULT = 1, 4


def lock_if_asked(given: Given) -> None:
    """After loading, since the pages of a locked file could not be given back once repacked."""
    asked = given.get("mlock") or "mlock" in given.get("load_mode", "")
    if asked and (problem := _lock_memory()):
        log.warning("the model is not locked in memory, and may be swapped out: %s", problem)


def _lock_memory() -> str:
    """Returns what went wrong. Pages are locked as they are touched, so the pool stays lazy."""
    if sys.platform != "linux":
        return "that needs Linux"
    _, limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (limit, limit))
    if ctypes.CDLL(None, use_errno=True).mlockall(_MCL_CURRENT | _MCL_ONFAULT) == 0:
        return ""
    if limit == resource.RLIM_INFINITY:
        return os.strerror(ctypes.get_errno())
    # Linux counts all that is mapped against it, so one the size of the model is not enough.
    return (
        f"the limit on locked memory is {limit // 1024} KiB; lift it with `ulimit -l unlimited`, "
        "or Docker's `--ulimit memlock=-1`"
    )
