"""A request's effective settings, under the names by which a caller sets them."""

import math
from collections.abc import Iterable
from dataclasses import fields

from stretto.api.wire import Json
from stretto.core.constraints import Bans, Grammar, Reasoning
from stretto.core.drafting import DEEPEST_DRAFT, LOOKUP_DEFAULTS, DraftOptions, Stage
from stretto.engine.messages import Request

_TRIGGER_TYPES = {"token": 0, "word": 1, "search": 2, "prose": 2, "match": 3}
_DRAFT_DEFAULTS = LOOKUP_DEFAULTS | {
    "auto": Stage("auto", DEEPEST_DRAFT, 0, 0.0),
    "none": Stage("none", 0, 0, 0.0),
}


def generation_settings(
    request: Request, end_tokens: Iterable[int] = (), *, stream: bool = False
) -> Json:
    sampling = request.sampling
    biases = {
        **sampling.logit_bias,
        **dict.fromkeys(end_tokens if sampling.ignore_eos else (), -math.inf),
    }
    limit = -1 if request.max_tokens is None else request.max_tokens
    return {
        **{field.name: getattr(sampling, field.name) for field in fields(sampling)},
        "logit_bias": [
            {"token": token, "bias": bias if math.isfinite(bias) else None}
            for token, bias in biases.items()
        ],
        "n_predict": limit,
        "max_tokens": limit,
        "n_keep": request.keep,
        "n_discard": request.discard,
        "n_cache_reuse": request.least_run,
        "stop": request.stop,
        "n_indent": request.least_indent,
        "t_max_predict_ms": request.most_seconds * 1000 if request.most_seconds else -1,
        "n_probs": request.top_logprobs or 0,
        "post_sampling_probs": request.after_chain,
        "stream": stream,
        "preserved_tokens": sorted(request.preserved),
        "lora": [{"id": use.adapter, "scale": use.scale} for use in request.traits.adapters],
        "chat_format": "Content-only",
        "reasoning_in_content": False,
        **_grammar(request.grammar or Grammar("gbnf", "")),
        **_reasoning(request.reasoning or Reasoning("", ())),
        **_bans(request.bans or Bans()),
        **_drafting(request.drafting),
    }


def _drafting(options: DraftOptions) -> Json:
    """The numbers are those of the first drafter. A head's own defaults are left open."""
    stage = options.named[0]
    stage = stage.over(_DRAFT_DEFAULTS.get(stage.type, stage))
    return {
        "speculative.type": ",".join(each.type for each in options.named),
        "speculative.n_max": stage.n_max,
        "speculative.n_min": stage.n_min,
        "speculative.p_min": stage.p_min,
        "speculative.ngram_size_n": stage.size_n,
        "speculative.ngram_size_m": stage.size_m,
        "speculative.ngram_m_hits": stage.min_hits,
    }


def _grammar(grammar: Grammar) -> Json:
    return {
        "grammar": grammar.text if grammar.kind in ("gbnf", "lark") else "",
        "grammar_lazy": bool(grammar.triggers),
        "grammar_triggers": [
            {"type": _TRIGGER_TYPES[kind], "token" if kind == "token" else "value": value}
            for kind, value in grammar.triggers
        ],
    }


def _reasoning(reasoning: Reasoning) -> Json:
    return {
        "reasoning_budget_tokens": reasoning.budget,
        "reasoning_budget_message": reasoning.message,
    }


def _bans(bans: Bans) -> Json:
    return {
        "banned_strings": bans.strings,
        "banned_regex": bans.patterns,
        "banned_regex_case_insensitive": bans.caseless_patterns,
        "banbuffer_size": bans.buffer,
        "banned_n": bans.penalized,
        "banned_bias": bans.bias,
        "rewind_count_max": bans.most_rewinds,
        "saturate_predict": bans.refunds,
    }
