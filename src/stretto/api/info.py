"""Routes that describe the server and its model."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.util import find_spec

from starlette.responses import Response

from stretto.api import slots
from stretto.api.call import STARTED, Call
from stretto.api.settings_report import generation_settings
from stretto.api.wire import HttpError, Json, json_response
from stretto.chat.attachments import MEDIA_MARKER
from stretto.chat.service import Service
from stretto.core.errors import UnavailableError, UnsupportedError
from stretto.core.version import BUILD


def health(call: Call) -> Response:
    if not call.service.engine.is_open:
        raise UnavailableError("the engine has stopped")
    if not call.parameters.keys() & {"include_slots", "fail_on_no_slot"}:
        return json_response({"status": "ok"})
    # As ik_llama.cpp answers. This route needs no key, so it tells nothing of the requests.
    listed = slots.describe(call.service, tenant=None)
    busy = sum(slot["is_processing"] for slot in listed)
    full = busy == len(listed)
    report: Json = {"status": "no slot available" if full else "ok"}
    report |= {"slots_idle": len(listed) - busy, "slots_processing": busy}
    if "include_slots" in call.parameters and call.service.serving.slots:
        report["slots"] = listed
    return json_response(report, 503 if full and "fail_on_no_slot" in call.parameters else 200)


def models(call: Call) -> Response:
    service, name, abilities = call.service, call.service.name, _abilities(call.service)
    family, quantization = service.model.wiring.source.family, service.model.file.quantization
    details = {"format": "gguf", "family": family, "quantization_level": quantization}
    as_in_ollama = {"name": name, "model": name, "capabilities": abilities, "details": details}
    return json_response(listing([_entry(service)]) | {"models": [as_in_ollama]})


def only_transcribes(service: Service) -> bool:
    return bool(service.model.wiring.encoder or service.model.wiring.listener)


def _abilities(service: Service) -> list[str]:
    model = service.model
    if only_transcribes(service):
        return ["transcription"]
    if model.wiring.source.family == "soprano":
        return ["speech"]
    has = {
        "completion": model.layout.causal,
        "multimodal": service.media,
        "transcription": service.media and "audio" in service.media.kinds,
        "rerank" if model.pooling == "rank" else "embedding": service.serves_embeddings,
    }
    return [ability for ability, is_there in has.items() if is_there]


def listing(entries: list[Json]) -> Json:
    first, last = (entries[0]["id"], entries[-1]["id"]) if entries else (None, None)
    page = {"has_more": False, "first_id": first, "last_id": last}
    return {"object": "list", "data": entries, **page}


def named(name: str, aliases: Sequence[str], tags: Sequence[str]) -> Json:
    """A model's entry, in llama-server's, OpenAI's and Anthropic's terms at once."""
    return {
        "id": name,
        "object": "model",
        "type": "model",
        "display_name": name,
        "created": STARTED,
        "created_at": datetime.fromtimestamp(STARTED, UTC).isoformat(),
        "lifecycle": "active",
        "owned_by": "llamacpp",  # by which clients know the dialect
        "aliases": list(aliases or [name]),
        "tags": list(tags),
    }


def model(call: Call) -> Response:
    if call.parameters["id"] not in (call.service.name, *call.service.serving.aliases):
        raise HttpError(404, f"this server's model is {call.service.name!r}")
    return json_response(_entry(call.service))


def _modalities(service: Service) -> Json:
    kinds, decodes = service.media.kinds if service.media else (), bool(find_spec("av"))
    sees, hears = "image" in kinds, "audio" in kinds or only_transcribes(service)
    return {"vision": sees, "audio": hears and decodes, "video": sees and decodes}


def _entry(service: Service) -> Json:
    file, source = service.model.file, service.model.wiring.source
    return named(service.name, service.serving.aliases, service.serving.tags) | {
        "max_input_tokens": service.model.context,
        "meta": {
            "vocab_type": service.model.tokenizer.vocab_type,
            "n_vocab": source.vocabulary,
            "n_ctx": service.model.context,
            "n_ctx_train": source.trained_context,
            "n_embd": source.width,
            "n_params": file.parameters,
            "size": file.size,
            "ftype": file.quantization,
        },
    }


def props(call: Call) -> Response:
    """The first call probes the template, which may be slow."""
    service = call.service
    model, chat, serving = service.model, service.chat, service.serving
    params = generation_settings(service.default_request())
    for_tools = (
        {"chat_template_tool_use": chat.tool_template_source} if chat.tool_template_source else {}
    )
    return json_response(
        {
            "default_generation_settings": params | {"params": params, "n_ctx": model.context},
            "n_ctx": model.context,
            "total_slots": model.settings.parallel,
            "model_alias": service.name,
            "model_name": service.name,
            "model_path": str(model.file.path),
            "model_ftype": model.file.quantization,
            "modalities": _modalities(service),
            "media_marker": MEDIA_MARKER,
            "chat_template": chat.template.source,
            **for_tools,
            "chat_template_caps": _template_caps(chat.abilities),
            "chat_format": chat.format_name,
            "bos_token": chat.template.bos_token,
            "eos_token": chat.template.eos_token,
            "system_prompt": serving.defaults.get("system_prompt", ""),
            "endpoint_slots": serving.slots,
            "endpoint_props": serving.props,
            "endpoint_metrics": serving.metrics,
            "ui": serving.page,
            "ui_settings": {},
            "cors_proxy_enabled": False,
            "build_info": BUILD,
            "is_sleeping": False,
        }
    )


def _template_caps(abilities: dict[str, bool]) -> Json:
    """What a template lacks is made up for, so clients may send all of these."""
    always = (
        "system_role",
        "tools",
        "tool_calls",
        "parallel_tool_calls",
        "string_content",
        "typed_content",
    )
    return {f"supports_{name}": True for name in always} | {
        "supports_preserve_reasoning": abilities["reasoning"]
    }


def change_props(call: Call) -> Response:
    """As in llama-server, there is none that can be changed."""
    if not call.service.serving.props:
        raise UnsupportedError("to use this route, start the server with --props")
    return json_response({"success": True})
