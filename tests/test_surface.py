"""The public surface, against the list in surface.txt. Run this file to record additions."""

import inspect
import re
import sys
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest
from starlette.routing import Route

import stretto
from stretto.api.app import create_app
from stretto.api.guard import Access
from stretto.cli.flags.commands import COMMANDS
from stretto.cli.flags.questions import _ANSWERS
from stretto.router.fleet import Fleet
from stretto.router.library import Library
from stretto.router.many import ManyModels

RECORD = Path(__file__).with_name("surface.txt")
PREAMBLE = """\
# What Stretto promises to keep. A heading names all that have the entries below it.
# `python tests/test_surface.py` records additions, and removes nothing.
"""
PROTOCOLS = {"__init__", "__iter__", "__str__", "__enter__", "__exit__"}


def library():
    for name in stretto.__all__:
        kind, owner = getattr(stretto, name), f"stretto.{name}"
        yield "stretto.__all__", name
        if issubclass(kind, Exception):
            yield owner, "is an Exception"
            continue
        for member, value in inspect.getmembers(kind):
            if member.startswith("_") and member not in PROTOCOLS:
                continue
            if (name, member) == ("Reply", "__init__"):  # only `LLM` makes one
                continue
            if inspect.isfunction(value):
                yield from ((owner, entry) for entry in calls_of(member, value))
            elif not member.startswith("_"):
                yield owner, member


def calls_of(name, function):
    """An optional keyword is an entry of its own, since a new one breaks no caller."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    parameters = [each.replace(annotation=each.empty) for each in parameters]
    optional = [p for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is not p.empty]
    yield f"{name}{inspect.Signature([each for each in parameters if each not in optional])}"
    yield from (f"{name}(..., {each})" for each in optional)


def command_line():
    yield from (("stretto", word) for word in (*COMMANDS, *_ANSWERS))
    for command in COMMANDS.values():
        owner = f"stretto {command.name}"
        if command.operand:
            yield owner, "OPERAND"
        for flag in command.flags:
            if flag.lacks:  # it is refused, so nobody relies on it
                continue
            values = ["[VALUE]" if word[0] == "[" else "VALUE" for word in flag.words.split()]
            yield from ((owner, " ".join([name, *values])) for name in flag.names.split())
            yield from ((owner, name) for name in flag.off.split())
            yield from ((owner, f"${name}") for name in flag.variables)


def routes():
    router = ManyModels(Library(Fleet([], 0, 0), list, str), Access(), autoloads=True)
    tables = {"one model": create_app(Access()).routes, "many models": router.routes()}
    for owner, table in tables.items():
        for route in (each for each in table if isinstance(each, Route)):
            for method in (route.methods or {"WEBSOCKET"}) - {"HEAD"}:
                yield f"routes of {owner}", f"{route.path} {method}"


def extras():
    project = tomllib.loads((RECORD.parents[1] / "pyproject.toml").read_text())["project"]
    yield from (("extras", name) for name in project["optional-dependencies"])


def present():
    return {*library(), *command_line(), *routes(), *extras()}


def parsed(text):
    surface = set()
    for heading, entries in re.findall(r"^\[(.*)\]\n((?:.+\n)*)", text, re.MULTILINE):
        surface |= {(o, entry) for o in heading.split(", ") for entry in entries.splitlines()}
    return surface


def written(surface):
    owners, sections = defaultdict(list), defaultdict(list)
    for owner, entry in sorted(surface):
        owners[entry].append(owner)
    for entry in sorted(owners, key=lambda entry: (entry.lstrip("-"), entry)):
        sections[", ".join(owners[entry])].append(f"{entry}\n")
    return PREAMBLE + "".join(f"\n[{name}]\n{''.join(sections[name])}" for name in sorted(sections))


def listed(surface):
    return "".join(f"  {owner}: {entry}\n" for owner, entry in sorted(surface))


def test_nothing_is_removed():
    if removed := parsed(RECORD.read_text()) - present():
        pytest.fail(
            f"These are gone or changed:\n{listed(removed)}"
            "That breaks the compatibility promise: people's scripts rely on them. Put them back, "
            "beside the new form if there is one.",
            pytrace=False,
        )


def test_additions_are_recorded():
    if added := present() - parsed(RECORD.read_text()):
        pytest.fail(
            f"These are new:\n{listed(added)}"
            "Each is a promise for ever. If that is meant, record them with "
            "`.venv/bin/python tests/test_surface.py`, and commit tests/surface.txt.",
            pytrace=False,
        )


if __name__ == "__main__":
    before = parsed(RECORD.read_text()) if RECORD.exists() else set()
    RECORD.write_text(written(before | present()))
    sys.stdout.write(f"{len(present() - before)} additions are recorded in {RECORD}\n")
