"""Reads a command line and the environment as llama-server does.

argparse cannot: it takes a value that starts with a dash for a flag, and `-cms` for `-c ms`.
"""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stretto.cli.flags.commands import COMMANDS
from stretto.cli.flags.flag import Command, Flag
from stretto.cli.flags.questions import answer_question
from stretto.cli.flags.values import boolean
from stretto.core.errors import StrettoError

_LOOKS_LIKE_A_FLAG = re.compile(r"--?[A-Za-z]")


class UsageError(StrettoError):
    """A flag or a variable is wrong."""


class Given(dict[str, Any]):
    """The values that were given, by key. Defaults belong to the settings."""

    def __init__(self, command: str) -> None:
        self.command = command
        self.spellings: dict[str, str] = {}  # the flag or the variable that set each key
        self.notices: list[str] = []

    def take(self, flag: Flag, spelling: str, words: list[str]) -> None:
        if flag.key:
            try:
                value = flag.read(*words)
            except ValueError as error:
                raise UsageError(f"{spelling}: {error}") from None
            self[flag.key] = [*self.get(flag.key, ()), *value] if flag.adds else value
            self.spellings[flag.key] = spelling
        has_remark = flag.lacks or flag.notice
        if has_remark and not re.fullmatch(flag.harmless, words[0].strip(), re.IGNORECASE):
            if flag.lacks:
                raise UsageError(f"{spelling}: this version of Stretto lacks {flag.lacks}")
            self.notices.append(f"{spelling} is ignored: {flag.notice}")


def parse(arguments: Sequence[str], environment: Mapping[str, str]) -> Given:
    name, *rest = arguments or [""]
    answer_question(name, None)
    if name not in COMMANDS:
        raise UsageError(f"name a command: {', '.join(COMMANDS)}; see `stretto --help`")
    command, given = COMMANDS[name], Given(name)
    used = set(_read_arguments(command, deque(rest), given))
    decided = set(given)
    for group in command.groups:
        if decided.intersection(group.rivals):
            decided |= set(group.rivals)
    for flag in command.flags:
        if flag not in used and flag.key not in decided:
            _read_variables(flag, environment, given)
    if command.needs and not any(key in given for key in command.needs):
        raise UsageError(f"expected {command.usage}; see `stretto {name} --help`")
    return given


def _read_arguments(command: Command, rest: deque[str], given: Given) -> Iterator[Flag]:
    known = {name: flag for flag in command.flags for name in f"{flag.names} {flag.off}".split()}
    while rest:
        answer_question(word := rest.popleft(), command)
        name, joined, value = word.partition("=")
        name = name.replace("_", "-") if name.startswith("--") else name
        if flag := known.get(name):
            if joined and (name in flag.off.split() or flag.stands_for):
                raise UsageError(f"{name} takes no value")
            if name in flag.off.split():
                given.take(flag, name, ["off"])
            else:
                given.take(flag, name, _words(flag, name, rest, value, joined))
                rest.extendleft(reversed(flag.stands_for.split()))
            yield flag
        elif command.operand and command.operand not in given and not word.startswith("-"):
            given[command.operand] = word
        else:
            raise UsageError(_unknown(name, command, list(known)))


def _words(flag: Flag, name: str, rest: deque[str], value: str, joined: str) -> list[str]:
    words = [value] if joined else []
    for expected in flag.words.split()[len(words) :]:
        optional = expected.startswith("[")
        if rest and not (optional and _LOOKS_LIKE_A_FLAG.match(rest[0])):
            words.append(rest.popleft())
        elif not optional:
            raise UsageError(f"{name}: expected {flag.words}")
    return words or ["on"]


def _unknown(name: str, command: Command, known: list[str]) -> str:
    from difflib import get_close_matches

    if not name.startswith("-"):  # it may be a stray key, so it is not repeated
        return f"a value follows no flag; see `stretto {command.name} --help`"
    near = get_close_matches(name, known, 1, 0.8)
    remedy = f"did you mean {near[0]}?" if near else f"see `stretto {command.name} --help`"
    return f"{name} is not a flag of `stretto {command.name}`; {remedy}"


def _read_variables(flag: Flag, environment: Mapping[str, str], given: Given) -> None:
    for name in flag.variables:
        negative = name.replace("LLAMA_ARG_", "LLAMA_ARG_NO_")
        if flag.off and negative != name and negative in environment:
            return given.take(flag, negative, ["off"])
        if value := environment.get(name, "").strip():
            return given.take(flag, name, [_as_switch(name, value, flag)])
    return None


def _as_switch(name: str, value: str, flag: Flag) -> str:
    """`on` or `off`, for a flag that can stand alone."""
    if flag.words and not flag.words.startswith("["):
        return value
    try:
        return "on" if boolean(value) else "off"
    except ValueError as error:
        if flag.words:
            return value
        raise UsageError(f"{name}: {error}") from None
