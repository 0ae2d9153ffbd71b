"""Reads `--spec-type` as llama.cpp and ik_llama.cpp write it. Mistakes raise ValueError."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from stretto.core.drafting import (
    DEEPEST_DRAFT,
    HEAD_TYPES,
    LOOKUP_TYPES,
    DraftOptions,
    DraftSettings,
    Stage,
)

_TYPES = ("auto", "none", *LOOKUP_TYPES, *HEAD_TYPES)
_SHORT_TYPES = {"draft": "draft-simple"} | {name[6:]: name for name in HEAD_TYPES[1:]}
_FIELDS = {
    "n_max": "n_max",
    "n_min": "n_min",
    "p_min": "p_min",
    "ngram_size_n": "size_n",
    "ngram_size_m": "size_m",
    "ngram_min_hits": "min_hits",
    "suffix_min_match_len": "size_n",
    "suffix_max_depth": "size_m",
}
_IGNORED_KEYS = ("heads", "mtp_heads", "cross_ctx", "dflash_cross_ctx")
_ITEM = re.compile(
    r"""\s*(?:(?P<type>[^:=,]+):)?(?P<word>[^=,]*)
    (?:=(?P<value>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?!['"])(?:\\,|[^,])*))?\s*(?:,|\Z)""",
    re.VERBOSE,
)


class Named(NamedTuple):
    stage: Stage
    corpus: str = ""
    ignored: tuple[str, ...] = ()  # keys that only tune ik_llama.cpp


def draft_type(given: str) -> str:
    name = given.strip().lower().replace("_", "-")
    if (name := _SHORT_TYPES.get(name, name)) not in _TYPES:
        raise ValueError(f"there is no drafter {given[:40]!r}; use one of: {', '.join(_TYPES)}")
    return name


def read_types(text: str) -> list[Named]:
    """`TYPE[:KEY=VALUE,...],...`"""
    named: list[Named] = []
    at = 0
    while at < len(text) or not named:
        if not (item := _ITEM.match(text, at)):
            raise ValueError(f"a quote is not closed, or text follows it, in {text[at:][:60]!r}")
        at, word = item.end(), item["word"].strip()
        if item["type"] or item["value"] is None:
            named.append(Named(Stage(draft_type(item["type"] or word))))
        if item["value"] is not None and named:
            named[-1] = _with_setting(named[-1], word.lower().replace("-", "_"), item["value"])
        elif item["value"] is not None or (item["type"] and word):
            raise ValueError(f"expected TYPE or TYPE:KEY=VALUE,...; not {text[:60]!r}")
    return named


def read_setting(field: str, text: str) -> Any:
    """The value of one field of a stage."""
    if field == "p_min":
        try:
            chance = float(text)
        except ValueError:
            chance = math.nan
        if not 0 <= chance <= 1:
            raise ValueError(f"expected a number from 0 to 1, not {text[:40]!r}")
        return chance
    is_length = field in ("n_max", "n_min")
    least = 0 if is_length else 1
    if not re.fullmatch(r"\s*\+?[0-9]{1,9}\s*", text) or int(text) < least:
        raise ValueError(f"expected a whole number from {least} up, not {text[:40]!r}")
    return min(int(text), DEEPEST_DRAFT) if is_length else int(text)


def draft_settings(named: Iterable[Named], model: str = "") -> DraftSettings:
    named = list(named)
    options = DraftOptions.of(each.stage for each in named)
    for stage in options.stages or ():
        if stage.type in HEAD_TYPES and stage.type != "draft-mtp" and not model:
            raise ValueError(f"{stage.type} needs a draft model")
    corpus = next((each.corpus for each in reversed(named) if each.corpus), "")
    return DraftSettings(options, model, corpus=corpus)


def _with_setting(named: Named, key: str, value: str) -> Named:
    value = value[1:-1] if value[:1] in ("'", '"') else value.strip()
    value = re.sub(r"""\\([\\,'"])""", r"\1", value)
    if key in _IGNORED_KEYS:
        return named._replace(ignored=(*named.ignored, key))
    if key == "suffix_corpus":
        if not value:
            raise ValueError("suffix_corpus must not be empty")
        return named._replace(corpus=value)
    if not (field := _FIELDS.get(key)):
        known = ", ".join([*_FIELDS, "suffix_corpus"])
        raise ValueError(f"there is no key {key[:40]!r}; use one of: {known}")
    try:
        return named._replace(stage=replace(named.stage, **{field: read_setting(field, value)}))
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
