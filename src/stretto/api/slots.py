"""/slots. A slot is a view: a limit on concurrency, and a name for its latest request."""

from starlette.responses import Response

from stretto.api.call import Call
from stretto.api.settings_report import generation_settings
from stretto.api.wire import Json, json_response
from stretto.chat.service import Service
from stretto.core.errors import UnavailableError, UnsupportedError
from stretto.engine.media import as_text
from stretto.engine.status import SlotReport


def listing(call: Call) -> Response:
    _check_enabled(call.service)
    slots = describe(call.service, call.tenant)
    if call.parameters.get("fail_on_no_slot") and all(slot["is_processing"] for slot in slots):
        raise UnavailableError("no slot available")
    return json_response(slots)


def sequences(call: Call) -> Response:
    """ik_llama.cpp's list of what each slot holds."""
    _check_enabled(call.service)
    model, contents = call.service.model, call.service.engine.status.contents
    decode = model.tokenizer.decode
    held = (contents.get((call.tenant, slot)) for slot in range(model.settings.parallel))
    return json_response(
        [
            {"slot_id": slot, "token_count": len(tokens), "prompt": as_text(tokens, decode)}
            for slot, tokens in enumerate(each.tokens if each else [] for each in held)
        ]
    )


def _check_enabled(service: Service) -> None:
    if not service.serving.slots:
        raise UnsupportedError("to use this route, start the server with --slots")


def describe(service: Service, tenant: str | None) -> list[Json]:
    """Only that tenant's own requests are described."""
    reports, slots = service.engine.status.slots(tenant), []
    speculates = service.model.settings.draft.options.stages != ()
    for number in range(service.model.settings.parallel):
        report = reports.get(number)
        busy = bool(report and report.running)
        slot = {"id": number, "n_ctx": service.model.context, "speculative": speculates}
        slot |= {"is_processing": busy, "state": int(busy)}
        slots.append(
            slot | _details(report) if report and report.request.tenant == tenant else slot
        )
    return slots


def _details(report: SlotReport) -> Json:
    limit = report.request.max_tokens
    remaining = -1 if limit is None else max(limit - report.written, 0)
    return {
        "id_task": report.task,
        "n_prompt_tokens": report.prompt_tokens,
        "n_prompt_tokens_processed": max(report.computed - report.cached, 0),
        "n_prompt_tokens_cache": report.cached,
        "cache_departure": report.departure and report.departure._asdict(),
        "params": generation_settings(report.request),
        "next_token": [
            {"has_next_token": report.running, "n_remain": remaining, "n_decoded": report.written}
        ],
    }
