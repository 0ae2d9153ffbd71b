"""Fixtures whose results do not hang on routing."""

from stretto.core.settings import EngineSettings
from stretto.engine.model import open_network
from support.fixtures import converted
from support.matching import opened


def with_all_experts(name, **settings):
    """A fixture that uses them all, since rounding would decide a near tie between two."""
    keys, overrides = opened(name).metadata, []
    for used, total in ("expert_used", "expert"), ("expert_group_used", "expert_group"):
        family = keys["general.architecture"]
        if count := keys.get(f"{family}.{total}_count"):
            overrides.append((f"{family}.{used}_count", count))
    return open_network(converted(name), EngineSettings(overrides=tuple(overrides), **settings))
