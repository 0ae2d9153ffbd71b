"""From the flags that were given to settings."""

from dataclasses import fields
from typing import Any

from stretto.cli.drafting import drafting
from stretto.cli.flags.parser import Given, UsageError
from stretto.cli.flags.replies import LIMITS, SAMPLING
from stretto.cli.flags.values import unescaped
from stretto.core.serving import ChatSettings, ServingSettings
from stretto.core.settings import EngineSettings, RopeSettings, SplitSettings

_REQUEST_FIELDS = {"system_prompt", "n_keep", "n_cache_reuse"}.union(
    flag.key for flag in (*SAMPLING.flags, *LIMITS.flags)
)


def fields_of(kind: Any, given: Given) -> dict[str, Any]:
    """Those of a dataclass that were given."""
    found = {f.name: given[f.name] for f in fields(kind) if given.get(f.name) is not None}
    return {name: tuple(v) if isinstance(v, list) else v for name, v in found.items()}


def engine_settings(given: Given) -> EngineSettings:
    chosen = fields_of(EngineSettings, given)
    for automatic in "parallel", "threads":
        if chosen.get(automatic, 1) <= 0:
            del chosen[automatic]
    if given.get("lora_unapplied"):
        chosen["lora"] = tuple((path, 0.0) for path, _ in given.get("lora", ()))
    rope = RopeSettings(**fields_of(RopeSettings, given))
    split = SplitSettings(**fields_of(SplitSettings, given))
    return EngineSettings(**chosen, rope=rope, split=split, draft=drafting(given))


def serving_settings(given: Given) -> ServingSettings:
    chat, serving = fields_of(ChatSettings, given), fields_of(ServingSettings, given)
    chat["template_variables"] = dict(given.get("template_variables", ()))
    repository = given.get("docker_repo") or given.get("hf_repo")
    aliases = given.get("aliases") or filter(None, [repository])
    serving["aliases"] = tuple(sorted(set(aliases)))
    serving["tags"] = tuple(sorted(set(given.get("tags", ()))))
    serving["verbose"] = given.get("verbosity", 3) > 3
    if 0 < serving.get("most_image_tokens", 0) < serving.get("least_image_tokens", 0):
        least, most = (given.spellings[f"{end}_image_tokens"] for end in ("least", "most"))
        raise UsageError(f"{least}: must not be more than {most}")
    return ServingSettings(**serving, chat=ChatSettings(**chat), defaults=_request_defaults(given))


def _request_defaults(given: Given) -> dict[str, Any]:
    defaults = {key: v for key, v in given.items() if key in _REQUEST_FIELDS and v != ""}
    if "none" in (breakers := defaults.get("dry_sequence_breakers", [])):
        defaults["dry_sequence_breakers"] = breakers[len(breakers) - breakers[::-1].index("none") :]
    for key in {"stop", "dry_sequence_breakers"} & defaults.keys():
        if given.get("escape", True):
            defaults[key] = [unescaped(text) for text in defaults[key]]
    for replaced in [key for key in defaults if key in ("grammar", "json_schema")][:-1]:
        del defaults[replaced]
    if "allowlist_rules" in defaults:
        defaults |= _allowlist(defaults["allowlist_rules"])
    return defaults


def _allowlist(entries: list[tuple[str, str]]) -> dict[str, Any]:
    rule_sets: list[list[str]] = [[]]
    keywords = []
    for kind, text in entries:
        if kind == "keyword":
            keywords.append(text)
            rule_sets.append([])
        else:
            rule_sets[-1].append(text)
    if not rule_sets[-1]:
        rule_sets.pop()
    return {"allowlist_rules": rule_sets, "allowlist_keywords": keywords}
