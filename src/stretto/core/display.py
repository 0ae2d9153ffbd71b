"""Sizes and text, as people read them."""

import re

_TERMINAL_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def without_controls(text: str) -> str:
    """What a model writes must not steer the terminal."""
    return _TERMINAL_CONTROLS.sub("", text)


def in_units(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"
