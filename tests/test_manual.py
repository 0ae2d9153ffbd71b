"""Every link of the docs leads somewhere, and every example parses. slow/test_docs.py runs them."""

import ast
import json
import re
import shlex
import subprocess
import sys
import tomllib
from configparser import ConfigParser

import pytest
import yaml
from support.manual import PAGES, ROOT, examples_of, prose_of

from stretto.cli.flags.commands import COMMANDS
from stretto.cli.flags.parser import Given, UsageError, parse

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)

READERS = {
    "python": ast.parse,
    "json": json.loads,
    "toml": tomllib.loads,
    "yaml": yaml.safe_load,
    "ini": lambda text: ConfigParser(interpolation=None).read_string(f"[top]\n{text}"),
    "sh": lambda text: subprocess.run(["bash", "-n", "-c", text], check=True),
}


def anchors_of(page):
    """As GitHub names them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    names = [re.sub(r"\]\(.*?\)|[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    repeats = (names[:index].count(name) for index, name in enumerate(names))
    return {f"{name}-{n}" if n else name for name, n in zip(names, repeats, strict=True)}


def links_of(page):
    text = re.sub(r"`[^`]*`", "", prose_of(page))
    found = re.findall(r"""(?:\]\(|\b(?:src|srcset|href)=")([^)"\s]+)""", text)
    return [link for link in found if not re.match(r"\w+:", link)]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def command_lines(page):
    """The arguments of each `stretto` in a shell's block, also where another program starts it."""
    for words in (each.words for each in examples_of(page) if each.language == "sh"):
        for index, word in enumerate(words):
            rest = words[index + 1 :]
            if word == "stretto" and (index == 0 or COMMANDS.keys() & rest[:1]):
                yield rest
            elif word.startswith("stretto "):
                yield shlex.split(word)[1:]


@pytest.fixture
def _placeholders(monkeypatch):
    """Lets a value be a name in capitals, or a file that only the reader has."""
    take = Given.take

    def take_leniently(given, flag, spelling, words):
        try:
            take(given, flag, spelling, words)
        except UsageError as error:
            if not words[0].isupper() and not re.search("is not a f|cannot read", str(error)):
                raise

    monkeypatch.setattr(Given, "take", take_leniently)


def complaint_about(arguments):
    try:
        parse(arguments, {})
    except SystemExit:  # --help and its like
        pass
    except UsageError as error:
        return str(error)
    return ""


@each_page
def test_links_lead_somewhere(page):
    assert [link for link in links_of(page) if not leads_somewhere(page, link)] == []


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in links_of(PAGES["README.md"])}
    assert {f"docs/{name}" for name in PAGES.keys() - {"README.md"}} - linked == set()


@each_page
def test_the_files_and_make_targets_that_it_names_exist(page):
    text = page.read_text()
    paths = re.findall(r"(?<![\w/.-])(?:benchmarks|deploy|tests|training)/[\w/.-]*\w\.\w+", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    commands = [each.text for each in examples_of(page) if each.language == "sh"]
    named = re.findall(r"`make ([a-z][\w-]*)", "`".join([text, *commands]))
    assert set(named) - set(targets) == set()


def test_the_chart_shows_the_current_figures():
    drawn = subprocess.check_output([sys.executable, ROOT / "benchmarks/chart.py"], text=True)
    assert drawn == (ROOT / "docs/speed.svg").read_text()


@each_page
def test_examples_are_well_formed(page):
    for language, text in examples_of(page):
        READERS.get(language, str)(text)


@each_page
@pytest.mark.usefixtures("_placeholders")
def test_commands_are_understood(page):
    for arguments in command_lines(page):
        assert complaint_about(arguments) == "", arguments
    for mention in re.findall(r"`stretto ([a-z-][^`]*)`", prose_of(page)):
        complaint = complaint_about(shlex.split(mention.removesuffix("...")))
        assert not complaint or complaint.startswith("expected "), mention  # it may name no model


def test_the_services_flags_are_understood():
    flags = re.search(r"^FLAGS=(.*)", (ROOT / "deploy/stretto.env").read_text(), re.MULTILINE)
    assert complaint_about(["serve", *flags[1].split()]) == ""
