"""/slots. A slot is a view: a limit on concurrency, and a name for its latest request."""

from starlette.responses import Response

from stretto.api.call import Call
from stretto.api.settings_report import generation_settings
from stretto.api.wire import Json, json_response
from stretto.chat.service import Service
from stretto.core.errors import UnavailableError, UnsupportedError
from stretto.engine.status import SlotReport


def listing(call: Call) -> Response:
    if not call.service.serving.slots:
        raise UnsupportedError("to use this route, start the server with --slots")
    slots = describe(call.service, call.tenant)
    if call.parameters.get("fail_on_no_slot") and all(slot["is_processing"] for slot in slots):
        raise UnavailableError("no slot available")
    return json_response(slots)


def act(call: Call) -> Response:
    raise UnsupportedError("this version cannot save, restore or erase slots")


def describe(service: Service, tenant: str | None) -> list[Json]:
    """Only that tenant's own requests are described."""
    reports, slots = service.engine.status.slots(), []
    for number in range(service.model.settings.parallel):
        report = reports.get(number)
        busy = bool(report and report.running)
        slot = {"id": number, "n_ctx": service.model.context, "speculative": False}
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
        "n_prompt_tokens": len(report.request.prompt),
        "n_prompt_tokens_processed": max(report.computed - report.cached, 0),
        "n_prompt_tokens_cache": report.cached,
        "params": generation_settings(report.request),
        "next_token": [
            {"has_next_token": report.running, "n_remain": remaining, "n_decoded": report.written}
        ],
    }
