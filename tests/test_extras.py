"""What a person is told to install."""

import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from stretto.core.extras import needs_extra

ROOT = Path(__file__).parents[1]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_command_installs_the_extras_own_packages(extra):
    _, named, _, command, _ = needs_extra("this", extra).split("`")
    words = shlex.split(command)
    assert (named, words[:4]) == (extra, [sys.executable, "-m", "pip", "install"])
    assert set(map(Requirement, words[4:])) == set(map(Requirement, EXTRAS[extra]))


def test_an_environment_without_pip_is_told_to_use_uv(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    assert f"`uv pip install --python {shlex.quote(sys.executable)} " in needs_extra("it", "audio")


def test_an_extra_that_the_metadata_lacks_is_installed_from_the_checkout():
    assert "`pip install '.[new]'` in Stretto's checkout" in needs_extra("this", "new")


def test_the_manual_lists_every_extra():
    manual = (ROOT / "docs/installing.md").read_text()
    assert [extra for extra in EXTRAS if f"| `{extra}` |" not in manual] == []


def test_nothing_asks_an_index_for_stretto():
    """It is on none, so that would fetch a stranger's package."""
    by_name = re.compile(r"""install (-\S+ )*['"]?stretto(\[[\w,]+\])?(?![-\w\[/]| @)""")
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("src/**/*.py")]
    assert [file.name for file in files if by_name.search(file.read_text())] == []
