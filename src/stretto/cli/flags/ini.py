"""Reads --models-preset: a section for each model, whose keys are flags without their dashes."""

import re
from pathlib import Path

from stretto.cli.flags import files
from stretto.cli.flags.commands import COMMANDS
from stretto.cli.flags.flag import Flag
from stretto.cli.flags.parser import Given, UsageError, parse
from stretto.cli.flags.values import boolean, whole

_FLAGS = COMMANDS["serve"].flags
_BY_KEY = {
    name.lstrip("-"): (name, flag) for flag in _FLAGS for name in f"{flag.names} {flag.off}".split()
} | {variable: (flag.long_name, flag) for flag in _FLAGS for variable in flag.variables}
_BY_KEY |= {
    variable.replace("LLAMA_ARG_", "LLAMA_ARG_NO_"): (flag.off.split()[0], flag)
    for flag in _FLAGS
    for variable in flag.variables
    if flag.off and variable.startswith("LLAMA_ARG_")
}
_ONLY_HERE = {
    "load-on-startup": Flag("", "loads_at_start"),
    "stop-timeout": Flag("", "stop_seconds", whole(0)),
    "dedup-cache-models": Flag("", notice="the caches' models are always listed", harmless="false"),
}
# configparser knows no quotes, and drops all but the last of a repeated key.
_HEADER = re.compile(r"\[(.+?)\]\s*(?:[;#].*)?")
_QUOTED = re.compile(r"""\s*("[^"]*"|'[^']*')\s*(?:[;#].*)?""")
_COMMENT = re.compile(r"\s[;#].*")


def read_presets(path: Path) -> dict[str, Given]:
    """By section. As in llama-server, keys before the first are those of the model `default`."""
    try:
        lines = [line.strip() for line in files.text(str(path)).split("\n")]
    except ValueError as error:
        raise UsageError(f"--models-preset: {error}") from None
    sections: dict[str, list[tuple[str, str]]] = {}
    name = "default"
    for number, line in enumerate(lines, 1):
        if not line or line.startswith((";", "#")):
            continue
        key, equals, rest = line.partition("=")
        if header := _HEADER.fullmatch(line):
            sections.setdefault(name := header[1].strip(), [])
        elif not (key and equals) or key.startswith("["):
            raise UsageError(f"{path}, line {number}: expected [MODEL] or KEY = VALUE")
        elif (name, key := key.strip()) != ("default", "version"):
            sections.setdefault(name, []).append((key.lstrip("-"), _value(rest)))
    return {name: _section(f"{path}, [{name}]", pairs) for name, pairs in sections.items()}


def _value(text: str) -> str:
    return (
        quoted[1][1:-1] if (quoted := _QUOTED.fullmatch(text)) else _COMMENT.sub("", text).strip()
    )


def _section(place: str, pairs: list[tuple[str, str]]) -> Given:
    try:
        flags = [(key, value) for key, value in pairs if key not in _ONLY_HERE]
        given = parse(["serve", *(word for pair in flags for word in _words(*pair))], {})
        for key, value in pairs:
            if key in _ONLY_HERE:
                given.take(_ONLY_HERE[key], key, [value])
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None
    given.notices = [f"{place}: {notice}" for notice in given.notices]
    return given


def _words(key: str, value: str) -> list[str]:
    """The same, on a command line."""
    if not (known := _BY_KEY.get(key) or _BY_KEY.get(key.replace("_", "-"))):
        raise UsageError(f"{key} is not a flag of `stretto serve`")
    name, flag = known
    if name in flag.off.split() or flag.stands_for:
        opposite = flag.long_name if name in flag.off.split() else flag.off
        try:
            return [name] if boolean(value) else opposite.split()[:1]
        except ValueError as error:
            raise UsageError(f"{key}: {error}") from None
    needed = [word for word in flag.words.split() if not word.startswith("[")]
    first, *rest = value.split(maxsplit=len(needed) - 1) if len(needed) > 1 and value else [value]
    return [f"{name}={first}", *rest]
