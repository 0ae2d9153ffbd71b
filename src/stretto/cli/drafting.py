"""From the flags of speculation to its settings."""

import logging
from dataclasses import replace

from stretto.cli.flags.parser import Given, UsageError
from stretto.core.draft_syntax import Named, draft_settings
from stretto.core.drafting import HEAD_TYPES, LOOKUP_TYPES, DraftSettings, Stage
from stretto.weights.hub import ONLINE, Remote
from stretto.weights.locate import is_repository, locate_on_hub

log = logging.getLogger(__name__)


def drafting(given: Given) -> DraftSettings:
    """A stage's own keys lie over the flags for its type, and those over the flags for all."""
    mtp, asked = given.get("mtp", True), given.get("spec_type", ())
    named: list[Named] = [each for each in asked if mtp or each.stage.type != "draft-mtp"]
    named = named or [Named(Stage("auto"))]
    common = _of_flags(given, "")
    sizes = replace(common, n_max=None, n_min=None, p_min=None)
    model = given.get("draft_repo") or given.get("draft_model", "")
    has_head = any(each.stage.type in HEAD_TYPES for each in named)
    if model and not has_head and named[-1].stage.type in LOOKUP_TYPES:  # llama.cpp uses both
        named, has_head = [*named, Named(Stage("draft-simple"))], True

    def settled(stage: Stage) -> Stage:
        # As in llama.cpp, --spec-draft-n-max 3 for a head must not cut the n-grams' drafts short.
        is_spared = has_head and stage.type in LOOKUP_TYPES
        return stage.over(_of_flags(given, stage.type)).over(sizes if is_spared else common)

    try:
        settings = draft_settings((n._replace(stage=settled(n.stage)) for n in named), model)
    except ValueError as error:
        raise UsageError(f"{given.spellings['spec_type']}: {error}; give -md or -hfd") from None
    for key in sorted({key for each in named for key in each.ignored}):
        log.warning("%s is ignored: it tunes ik_llama.cpp's drafters", key)
    return replace(
        settings,
        model=model if settings.options.stages == () else _located(given, model),
        static_ngrams=given.get("static_ngrams", ""),
        dynamic_ngrams=given.get("dynamic_ngrams", ""),
        corpus=settings.corpus or given.get("corpus", ""),
        mtp=mtp,
    )


def _located(given: Given, model: str) -> str:
    """The engine would ask the Hub for any name like a repository's, and without our flags."""
    if "draft_repo" in given:
        remote = Remote(given.get("hf_token"), given.get("offline", False))
        return model if remote == ONLINE else str(locate_on_hub(model, remote))
    if is_repository(model):
        problem = f"{model} does not exist; for a repository on the Hub, use -hfd"
        raise UsageError(f"{given.spellings['draft_model']}: {problem}")
    return model


def _of_flags(given: Given, kind: str) -> Stage:
    start = f"{kind}."
    fields = {key.removeprefix(start): v for key, v in given.items() if key.startswith(start)}
    return Stage(kind, **fields)
