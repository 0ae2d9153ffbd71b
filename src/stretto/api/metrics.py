"""/metrics, in Prometheus's text format and by llama-server's names."""

from copy import copy

from starlette.responses import Response

from stretto.api.call import STARTED, Call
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
    }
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
    }
    # By hand, as prometheus-client would rename the counter that does not end in _total.
    text = "".join(
        f"# HELP llamacpp:{name} {meaning}.\n# TYPE llamacpp:{name} {kind}\n"
        f"llamacpp:{name} {value}\n"
        for kind, table in (("counter", counters), ("gauge", gauges))
        for name, (value, meaning) in table.items()
    )
    text += _by_tier(now)
    headers = {
        "content-type": "text/plain; version=0.0.4",
        "process-start-time-unix": str(STARTED),
    }
    return Response(text, headers=headers)


def _by_tier(totals: Totals) -> str:
    name = "llamacpp:prompt_tokens_by_tier_total"
    tiers = {
        "ram": totals.cached_tokens - totals.disk_tokens - totals.shifted_tokens,
        "disk": totals.disk_tokens,
        "shifted": totals.shifted_tokens,
        "computed": totals.prompt_tokens,
    }
    lines = (f'{name}{{tier="{tier}"}} {count}\n' for tier, count in tiers.items())
    return f"# HELP {name} Prompt tokens by their source.\n# TYPE {name} counter\n{''.join(lines)}"


def _ratio(amount: float, per: float) -> float:
    return amount / per if per else 0.0
