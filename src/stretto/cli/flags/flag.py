"""How flags and commands are described."""

from collections.abc import Callable
from typing import Any, NamedTuple

from stretto.cli.flags.values import boolean


class Flag(NamedTuple):
    names: str  # separated by spaces
    key: str = ""  # where its value goes; mostly a field of some settings, or of a request
    read: Callable[..., Any] = boolean  # takes its words; a switch gets "on" or "off"
    words: str = ""  # what follows it, such as `N`, `FIRST LAST` or `FILE [SCALE]`
    help: str = ""
    env: str = ""  # LLAMA_ARG_ comes before a name unless `=` does; `*` is the flag's own name
    off: str = ""  # the names that turn it off
    adds: bool = False  # it reads a list, which adds to those before it
    stands_for: str = ""  # the flags that are read in its place
    notice: str = ""  # why it is ignored
    lacks: str = ""  # the missing feature for which it is refused
    harmless: str = ""  # a pattern of the values that get neither notice nor refusal

    @property
    def long_name(self) -> str:
        names = self.names.split()
        return next((name for name in names if name.startswith("--")), names[0])

    @property
    def variables(self) -> list[str]:
        own = self.long_name.lstrip("-").replace("-", "_").upper()
        names = self.env.replace("*", own).split()
        return [name[1:] if name.startswith("=") else f"LLAMA_ARG_{name}" for name in names]


class Group(NamedTuple):
    title: str  # without one, the help leaves it out
    flags: tuple[Flag, ...]
    rivals: tuple[str, ...] = ()  # one of these keys on the command line hides all their variables


class Command(NamedTuple):
    name: str
    summary: str
    usage: str
    groups: tuple[Group, ...]
    operand: str = ""  # the key of the one word that needs no flag
    needs: tuple[str, ...] = ()  # one of these keys must be given

    @property
    def flags(self) -> list[Flag]:
        return [flag for group in self.groups for flag in group.flags]
