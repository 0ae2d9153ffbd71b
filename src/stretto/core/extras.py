"""The optional packages, as the installed metadata lists them.

It is slow to import, so import it only once a package has turned out to be missing.
"""

import shlex
import sys
from importlib import metadata, util

from packaging.requirements import Requirement


def needs_extra(what: str, extra: str) -> str:
    """The command names the extra's own packages: on an index, `stretto` is not ours."""
    if extra in extras():
        remedy = f"`{install_command(_requirements(extra))}`"
    else:  # a checkout that is not installed, or has gained the extra since
        remedy = f"`pip install '.[{extra}]'` in Stretto's checkout"
    return f"{what} needs the extra `{extra}`: run {remedy}"


def extras() -> list[str]:
    try:
        return metadata.metadata("stretto").get_all("Provides-Extra") or []
    except metadata.PackageNotFoundError:
        return []


def unmet(extra: str = "") -> list[Requirement]:
    """The extra's packages that are missing or too old. Without one, Stretto's own."""
    return [package for package in _requirements(extra) if not _is_met(package)]


def install_command(packages: list[Requirement]) -> str:
    """It names this Python, since the `pip` on the PATH often belongs to another."""
    if util.find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    else:  # uv makes its environments without one
        installer = ["uv", "pip", "install", "--python", sys.executable]
    return shlex.join([*installer, *map(str, packages)])


def _requirements(extra: str) -> list[Requirement]:
    found = []
    for package in map(Requirement, metadata.requires("stretto") or ()):
        if package.marker.evaluate({"extra": extra}) if package.marker else not extra:
            package.marker = None
            found.append(package)
    return found


def _is_met(package: Requirement) -> bool:
    try:
        return package.specifier.contains(metadata.version(package.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False
