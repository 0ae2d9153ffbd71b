"""The README and the docs, taken apart."""

import re
import shlex
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}

_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_VARIABLES = re.compile(r"^(?:\w+=\S*\s+)*")


class Example(NamedTuple):
    language: str
    text: str  # a block; of a shell's, one command

    @property
    def words(self):
        """Of a command, from its program's name up to any pipe or redirection."""
        words = shlex.split(_VARIABLES.sub("", self.text).partition("<<")[0], comments=True)
        ends = (index for index, word in enumerate(words) if word in ("|", ">", "<", "&", "&&"))
        return words[: next(ends, None)]


def prose_of(page):
    return _BLOCK.sub("", page.read_text())


def examples_of(page):
    for language, text in _BLOCK.findall(page.read_text()):
        text = dedent(text)
        if language in ("sh", "bash"):
            yield from _commands(text)
        elif language in ("", "console", "text"):  # output, perhaps after its command
            for line in re.findall(r"^(?:\$ (?=\w)|(?=stretto \w))(.*)", text, re.MULTILINE):
                yield Example("sh", line)
        else:
            yield Example(language, text)


def _commands(script):
    pending = ""
    for line in script.replace("\\\n", " ").splitlines(keepends=True):
        if _is_whole(pending := pending + line):
            if (command := Example("sh", pending.strip())).words:
                yield command
            pending = ""
    assert not pending, f"this command does not end: {pending}"


def _is_whole(command):
    if document := re.search(r"<<\s*'?(\w+)", command):
        return command.endswith(f"\n{document[1]}\n")
    try:
        shlex.split(command, comments=True)
    except ValueError:
        return False
    return True
