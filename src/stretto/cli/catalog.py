"""From the router's flags to its list of models, and the flags of each."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from stretto.api.site import Site
from stretto.cli.flags.ini import read_presets
from stretto.cli.flags.model import SOURCES
from stretto.cli.flags.parser import Given, UsageError
from stretto.cli.flags.server import ACCESS
from stretto.core.errors import UnsupportedError
from stretto.router import discovery
from stretto.router.model import Entry
from stretto.weights.inventory import Cached, named_models

log = logging.getLogger(__name__)

_OF_THE_ROUTER = {"hosts", "port", "reuse_port", "models_folder", "presets", "most_models"}.union(
    ["autoloads"], (flag.key for flag in ACCESS.flags), (field.name for field in fields(Site))
)
_OF_ONE_MODEL = {*SOURCES, "hf_file", "mmproj", "mmproj_url", "aliases", "voices"}


def entries(given: Given) -> list[Entry]:
    presets = _presets(given)
    for name, section in presets.items():
        for notice in section.notices:
            log.warning("%s", notice)
        if "api_keys" in section:  # to ignore them would leave the model open to all
            flag = section.spellings["api_keys"]
            raise UsageError(f"[{name}]: keys are for all models; give {flag} on the command line")
        _drop(section, _OF_THE_ROUTER, f"under [{name}]: it belongs on the command line")
    common = presets.pop("*", Given("serve"))
    for shared in given, common:
        _drop(shared, _OF_ONE_MODEL, "for all models: it belongs in one's section of a preset")
    caches, in_folder = named_models(), {}
    if folder := given.get("models_folder"):
        try:
            in_folder = discovery.in_folder(folder)
        except OSError as error:
            raise UsageError(f"--models-dir: cannot read {folder}: {error.strerror}") from None
    sources = {name: discovery.in_cache(name, model) for name, model in caches.items()} | in_folder
    found = []
    for name in sorted(sources | presets):
        section = presets.get(name, Given("serve"))
        source = {} if section.keys() & SOURCES else sources.get(name)
        if source is None:
            log.warning("[%s] is ignored: no model has that name, and it has no `model =`", name)
            continue
        cached = caches[name] if source and name not in in_folder else None
        found.append(_entry(name, _flags(given, source, common, section), cached))
    _check_aliases(found)
    return found


def download_flags(given: Given, name: str) -> Given:
    """The name alone says what is fetched, whatever a section of that name loads."""
    presets, none = _presets(given), Given("serve")
    flags = _flags(given, {}, presets.get("*", none), presets.get(name, none))
    if flags.get("offline"):
        raise UnsupportedError("nothing is downloaded under --offline")
    for key in flags.keys() & _OF_ONE_MODEL:
        del flags[key]
    flags["hf_repo"] = name
    return flags


def only_entry(given: Given) -> Entry:
    name = given.get("hf_repo") or Path(given.get("model", "model")).name  # only for messages
    return Entry(name, _merged(given), idle_seconds=given["idle_seconds"], loads_at_start=True)


def _presets(given: Given) -> dict[str, Given]:
    return read_presets(given["presets"]) if "presets" in given else {}


def _flags(given: Given, source: discovery.Source, common: Given, section: Given) -> Given:
    """The command line wins over a model's section, that over `[*]`, and that over variables."""
    line = {key: value for key, value in given.items() if given.spellings[key].startswith("-")}
    own = _merged(given, source, common, section, line)
    own.spellings = given.spellings | common.spellings | section.spellings
    return own


def _merged(first: Given, *layers: Mapping[str, Any]) -> Given:
    """Keys keep the order of their layers: of a grammar and a schema, the last one wins."""
    merged = Given("serve")
    merged.spellings = first.spellings
    for layer in first, *layers:
        for key, value in layer.items():
            if key not in _OF_THE_ROUTER or key == "page":  # which a model's /props reports
                merged.pop(key, None)
                merged[key] = value
    return merged


def _entry(name: str, own: Given, cached: Cached | None) -> Entry:
    aliases, own["aliases"] = own.get("aliases", ()), [name]
    conduct = {k: own[k] for k in ("idle_seconds", "stop_seconds", "loads_at_start") if k in own}
    return Entry(name, own, _sorted(aliases), _sorted(own.get("tags", ())), cached, **conduct)


def _sorted(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))


def _drop(given: Given, keys: set[str], reason: str) -> None:
    for key in sorted(given.keys() & keys):
        log.warning("%s is ignored %s", given.spellings[key], reason)
        del given[key]


def _check_aliases(found: list[Entry]) -> None:
    owners = {entry.name: entry.name for entry in found}
    for entry in found:
        for alias in entry.aliases:
            if (owner := owners.setdefault(alias, entry.name)) != entry.name:
                raise UsageError(f"[{entry.name}]: the alias {alias} already stands for {owner}")
