"""Sizes and progress, as people read them."""

import re
from typing import NoReturn

from tqdm import tqdm

_TERMINAL_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def without_controls(text: str) -> str:
    """What a model writes must not steer the terminal."""
    return _TERMINAL_CONTROLS.sub("", text)


def in_units(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def progress_bar(action: str, total_bytes: int) -> "tqdm[NoReturn]":
    """Shown on a terminal only, and only if the work takes a while."""
    return tqdm(
        desc=action,
        total=total_bytes,
        unit="B",
        unit_scale=True,
        disable=None,
        leave=False,
        delay=0.5,
    )
