"""/metrics, in Prometheus's text format and by llama-server's names, and the page's /status."""

from collections.abc import Iterable
from copy import copy

from starlette.responses import Response

from stretto.api.call import STARTED, Call
from stretto.api.wire import json_response
from stretto.core.batch import PAGE_TOKENS
from stretto.core.errors import UnsupportedError
from stretto.engine.status import Totals


def report(call: Call) -> Response:
    if not call.service.serving.metrics:
        raise UnsupportedError("to use this route, start the server with --metrics")
    engine, before = call.service.engine, call.memory.scraped
    now = call.memory.scraped = copy(engine.status.totals)
    (running, waiting), pages = engine.load, engine.pages_in_use
    counters = {
        "prompt_tokens_total": (now.prompt_tokens, "Prompt tokens read, without the cached ones"),
        "prompt_tokens_cached_total": (now.cached_tokens, "Prompt tokens found in the cache"),
        "prompt_seconds_total": (now.prompt_seconds, "Time spent on prompts"),
        "tokens_predicted_total": (now.reply_tokens, "Tokens written"),
        "tokens_predicted_seconds_total": (now.reply_seconds, "Time spent writing"),
        "n_decode_total": (now.steps, "Steps of the engine"),
        "n_tokens_max": (now.longest, "The longest sequence so far"),
        "requests_preempted_total": (engine.preemptions, "Times that a request gave up its pages"),
        "image_tiles_encoded_total": (now.encoded_tiles, "Tiles that the projector has read"),
        "spec_decode_num_drafts_total": (now.drafts, "Drafts verified"),
        "spec_decode_num_draft_tokens_total": (now.drafted, "Tokens in them"),
        "spec_decode_num_accepted_tokens_total": (sum(now.accepted), "Those that were right"),
    }
    if experts := call.service.model.experts:
        counts, cold = experts.choices()
        counters["expert_choices_total"] = sum(map(sum, counts.values())), "Experts chosen"
        counters["expert_cold_choices_total"] = cold, "Those that were read from the file"
    read = _ratio(
        now.prompt_tokens - before.prompt_tokens, now.prompt_seconds - before.prompt_seconds
    )
    written = _ratio(
        now.reply_tokens - before.reply_tokens, now.reply_seconds - before.reply_seconds
    )
    gauges = {
        "prompt_tokens_seconds": (read, "Prompt tokens a second since the last scrape"),
        "predicted_tokens_seconds": (written, "Written tokens a second since the last scrape"),
        "requests_processing": (running, "Requests that are running"),
        "requests_deferred": (waiting, "Requests that are waiting"),
        "n_busy_slots_per_decode": (_ratio(now.spans, now.steps), "Mean sequences in a step"),
        "kv_cache_usage_ratio": (
            pages / call.service.model.capacity.pages,
            "Share of pages in use",
        ),
        "kv_cache_tokens": (pages * PAGE_TOKENS, "Positions in the pages that are in use"),
        "kv_cache_held_tokens": (engine.pages_held * PAGE_TOKENS, "Those that cannot be evicted"),
    }
    # By hand, as prometheus-client would rename the counter that does not end in _total.
    text = "".join(
        f"# HELP llamacpp:{name} {meaning}.\n# TYPE llamacpp:{name} {kind}\n"
        f"llamacpp:{name} {value}\n"
        for kind, table in (("counter", counters), ("gauge", gauges))
        for name, (value, meaning) in table.items()
    )
    text += _counter("prompt_tokens_by_tier_total", "Prompt tokens", "tier", _tiers(now).items())
    text += _counter(
        "spec_decode_num_accepted_tokens_per_pos_total",
        "Accepted tokens",
        "position",
        enumerate(now.accepted),
    )
    headers = {
        "content-type": "text/plain; version=0.0.4",
        "process-start-time-unix": str(STARTED),
    }
    return Response(text, headers=headers)


def status(call: Call) -> Response:
    """Only counts, since they are of all keys. Unlike /metrics, it includes running requests."""
    engine, model, serving = call.service.engine, call.service.model, call.service.serving
    if not (serving.page or serving.metrics):
        raise UnsupportedError("to use this route, start the server with --ui or --metrics")
    totals, (running, waiting) = copy(engine.status.totals), engine.load
    for request in engine.status.slots(tenant=None).values():
        totals.prompt_tokens += max(request.computed - request.cached, 0)
        totals.reply_tokens += request.written
    return json_response(
        {
            "started": STARTED,
            "requests": {"running": running, "waiting": waiting, "slots": model.settings.parallel},
            "cache": {
                "tokens": engine.pages_in_use * PAGE_TOKENS,
                "capacity": model.capacity.pages * PAGE_TOKENS,
            },
            "prompt_tokens": _tiers(totals),
            "written_tokens": totals.reply_tokens,
            "drafts": {
                "count": totals.drafts,
                "tokens": totals.drafted,
                "accepted_by_position": totals.accepted,
            },
        }
    )


def _tiers(totals: Totals) -> dict[str, int]:
    return {
        "ram": totals.cached_tokens - totals.disk_tokens - totals.shifted_tokens,
        "disk": totals.disk_tokens,
        "shifted": totals.shifted_tokens,
        "computed": totals.prompt_tokens,
    }


def _counter(name: str, meaning: str, label: str, counts: Iterable[tuple[object, int]]) -> str:
    name = f"llamacpp:{name}"
    lines = "".join(f'{name}{{{label}="{value}"}} {count}\n' for value, count in counts)
    return f"# HELP {name} {meaning}, by {label}.\n# TYPE {name} counter\n{lines}"


def _ratio(amount: float, per: float) -> float:
    return amount / per if per else 0.0
