"""`stretto cache`"""

import json
from datetime import datetime
from pathlib import Path

from stretto.cache.disk.index import FOLDER, DiskError, Index, Prompt, remove_folder
from stretto.cli.flags.parser import Given, UsageError
from stretto.core.display import in_units
from stretto.core.errors import StrettoError
from stretto.core.folders import cache_folder

_MOST_LISTED = 50
_ENDING = 60  # characters


def run(given: Given) -> None:
    folder, action = cache_folder(given.get("cache_dir", "")), given.get("action", "list")
    if action not in ("list", "clear"):
        raise UsageError(f"expected list or clear, not {action!r}")
    try:
        size, prompts = _contents(folder)
    except DiskError as error:
        if action == "list":
            raise StrettoError(f"cannot read {folder / FOLDER}: {error}") from None
        size, prompts = 0, []
    if action == "clear":
        remove_folder(folder / FOLDER)

    if given.get("json"):
        listed = [each._asdict() | {"used": _time(each).isoformat()} for each in prompts]
        print(json.dumps({"folder": str(folder / FOLDER), "bytes": size, "prompts": listed}))
        return
    count = f"{len(prompts)} prompt{'s' * (len(prompts) != 1)}"
    total = f"{count}, {in_units(size)}, in {folder / FOLDER}"
    if action == "clear":
        print(f"removed {total}")
    else:
        print(*map(_line, prompts[:_MOST_LISTED]), total, sep="\n")


def _line(prompt: Prompt) -> str:
    model = prompt.model if prompt.model.isprintable() else ascii(prompt.model)
    ending = prompt.ending[-_ENDING:]
    return f"{_time(prompt):%Y-%m-%d %H:%M}  {prompt.tokens:7} tokens  {model}  …{ending!r}"


def _contents(folder: Path) -> tuple[int, list[Prompt]]:
    if not (index := Index(folder)).folder.exists():
        return 0, []
    try:
        with index.reading():
            return index.size, index.prompts()
    finally:
        index.close()


def _time(prompt: Prompt) -> datetime:
    return datetime.fromtimestamp(prompt.used // 10**9).astimezone()
