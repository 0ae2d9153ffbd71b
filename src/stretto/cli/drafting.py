"""From the flags of speculation to its settings."""

import logging
from dataclasses import replace

from stretto.cli.flags.parser import Given, UsageError
from stretto.core.draft_syntax import Named, draft_settings
from stretto.core.drafting import HEAD_TYPES, LOOKUP_TYPES, DraftSettings, Stage

log = logging.getLogger(__name__)


def drafting(given: Given) -> DraftSettings:
    """A stage's own keys lie over the flags for its type, and those over the flags for all."""
    named: list[Named] = given.get("spec_type", [Named(Stage("auto"))])
    common = _of_flags(given, "")
    sizes = replace(common, n_max=None, n_min=None, p_min=None)
    has_head = any(each.stage.type in HEAD_TYPES for each in named)

    def settled(stage: Stage) -> Stage:
        # As in llama.cpp, --spec-draft-n-max 3 for a head must not cut the n-grams' drafts short.
        is_spared = has_head and stage.type in LOOKUP_TYPES
        return stage.over(_of_flags(given, stage.type)).over(sizes if is_spared else common)

    model = given.get("draft_repo") or given.get("draft_model", "")
    try:
        settings = draft_settings((n._replace(stage=settled(n.stage)) for n in named), model)
    except ValueError as error:
        raise UsageError(f"{given.spellings['spec_type']}: {error}; give -md or -hfd") from None
    for key in sorted({key for each in named for key in each.ignored}):
        log.warning("%s is ignored: it tunes ik_llama.cpp's drafters", key)
    return replace(
        settings,
        static_ngrams=given.get("static_ngrams", ""),
        dynamic_ngrams=given.get("dynamic_ngrams", ""),
        corpus=settings.corpus or given.get("corpus", ""),
    )


def _of_flags(given: Given, kind: str) -> Stage:
    start = f"{kind}."
    fields = {key.removeprefix(start): v for key, v in given.items() if key.startswith(start)}
    return Stage(kind, **fields)
