"""Chooses among the kernel modules, of which there is one for each instruction set."""

import importlib
import os
from types import ModuleType
from typing import Any

from stretto.backends.cpu._features import instruction_sets
from stretto.core.errors import StrettoError

__all__ = ["chosen_instruction_set", "instruction_sets", "load_kernels", "start_workers"]


def chosen_instruction_set() -> str:
    """The best that this CPU runs, unless `STRETTO_ISA` names another."""
    usable = instruction_sets()
    chosen = os.environ.get("STRETTO_ISA", "").strip().lower() or usable[0]
    if chosen not in usable:
        raise StrettoError(
            f"STRETTO_ISA={chosen} does not run on this CPU; "
            f"unset it, or use one of: {', '.join(usable)}"
        )
    return chosen


def load_kernels(instruction_set: str) -> ModuleType:
    return importlib.import_module(f"{__package__}._kernels_{instruction_set}")


def start_workers(kernels: ModuleType, threads: int) -> Any:
    try:
        return kernels.Workers(threads)
    except RuntimeError as error:
        raise StrettoError(f"cannot start {threads} threads ({error}); lower -t") from None
