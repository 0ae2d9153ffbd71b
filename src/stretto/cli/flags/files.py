"""The files that flags name, however an editor saved them."""

from pathlib import Path
from typing import Any

from stretto.cli.flags.values import json_object
from stretto.core.folders import local_path
from stretto.core.text import file_text

_LARGEST = 16 * 2**20


def path(name: str) -> Path:
    if not name:
        raise ValueError("must not be empty")
    return local_path(name)


def folder(name: str) -> Path:
    if not path(name).is_dir():
        raise ValueError(f"{name} is not a folder")
    return path(name)


def text(name: str) -> str:
    """With plain line endings, and one after the last line."""
    try:
        with path(name).open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error.strerror}") from None
    if len(data) > _LARGEST:
        raise ValueError(f"{name} is larger than the limit of {_LARGEST >> 20} MiB")
    if (content := file_text(data)) is None:
        raise ValueError(f"{name} is not Unicode text; save it as UTF-8")
    return content.removesuffix("\n") + "\n"


def nonempty_text(name: str) -> str:
    if not (content := prompt(name)):
        raise ValueError(f"{name} is empty")
    return content


def template(name: str) -> str:
    """Blank lines after its last statement would end up in every prompt."""
    if "{{" not in (source := text(name)) and "{%" not in source:
        raise ValueError(f"{name} holds no Jinja template")
    return f"{source.rstrip()}\n" if source.rstrip().endswith("%}") else source


def prompt(name: str) -> str:
    content = text(name).rstrip()
    return content and f"{content}\n"


def schema(name: str) -> dict[str, Any]:
    return json_object(nonempty_text(name))


def keys(name: str) -> list[str]:
    """A file with none would leave the server open to all."""
    lines = map(str.strip, text(name).split("\n"))
    if not (found := [line for line in lines if line and not line.startswith("#")]):
        raise ValueError(f"{name} holds no key; write one on each line")
    return found


def phrases(name: str) -> list[str]:
    """Spaces at the ends of one count only inside its quotes."""
    unquoted = (line.strip().replace('"', "") for line in text(name).split("\n"))
    return [phrase for phrase in unquoted if phrase]
