"""Reads --models-preset: a section for each model, whose keys are flags without their dashes."""

import configparser
from collections.abc import Mapping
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
_ONLY_HERE = {
    "load-on-startup": Flag("", "loads_at_start"),
    "stop-timeout": Flag("", "stop_seconds", whole(0)),
    "dedup-cache-models": Flag("", notice="the caches' models are always listed", harmless="false"),
}


def read_presets(path: Path) -> dict[str, Given]:
    """By section. As in llama-server, keys before the first are those of the model `default`."""
    ini = configparser.ConfigParser(
        delimiters="=",
        inline_comment_prefixes=(";", "#"),
        strict=False,
        default_section="",
        interpolation=None,
    )
    ini.optionxform = str  # type: ignore[method-assign, assignment]
    try:
        lines = [line.strip() for line in files.text(str(path)).split("\n")]
        ini.read_file(["[default]", *lines])
    except ValueError as error:
        raise UsageError(f"--models-preset: {error}") from None
    except configparser.ParsingError as error:
        line = error.errors[0][0] - 1
        raise UsageError(f"{path}, line {line}: expected [MODEL] or KEY = VALUE") from None
    ini.remove_option("default", "version")
    if not ini["default"]:
        ini.remove_section("default")
    return {name.strip(): _section(f"{path}, [{name}]", ini[name]) for name in ini.sections()}


def _section(place: str, values: Mapping[str, str]) -> Given:
    try:
        flags = {key: value for key, value in values.items() if key not in _ONLY_HERE}
        words = [word for key, value in flags.items() for word in _words(key, value)]
        given = parse(["serve", *words], {})
        for key in values.keys() & _ONLY_HERE.keys():
            given.take(_ONLY_HERE[key], key, [values[key]])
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
