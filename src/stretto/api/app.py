"""The table of routes."""

from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp

from stretto.api import adapters, embeddings, info, metrics, native, saved_slots, slots, tokens
from stretto.api.anthropic import routes as anthropic
from stretto.api.audio import transcriptions
from stretto.api.audio.realtime import route as realtime
from stretto.api.audio.speech import SpeechEndpoint
from stretto.api.call import Memory
from stretto.api.endpoint import Endpoint, Handler, Queue
from stretto.api.errors import error_response
from stretto.api.guard import Access, Guard
from stretto.api.openai import chat, completions
from stretto.api.responses import routes as responses
from stretto.api.wire import HttpError
from stretto.core.errors import StrettoError, first_line

_GET: dict[str, Handler] = {
    "[/v1]/health": info.health,
    "[/v1]/models": info.models,
    "/v1/models/{id:path}": info.model,
    "[/v1]/props": info.props,
    "/slots": slots.listing,
    "/slots/list": slots.sequences,
    "/list": saved_slots.listing,
    "/metrics": metrics.report,
    "/status": metrics.status,
    "/lora-adapters": adapters.loras,
    "/control-vectors": adapters.vectors,
    "[/v1]/responses/{id}": responses.retrieve,
    "[/v1]/responses/{id}/input_items": responses.input_items,
}
_SLOW = {info.props, slots.sequences, saved_slots.listing}
_DELETE: dict[str, Handler] = {"[/v1]/responses/{id}": responses.delete}
_POST: dict[str, Handler] = {
    "/props": info.change_props,
    "/tokenize": tokens.tokenize,
    "/detokenize": tokens.detokenize,
    "/apply-template": tokens.apply_template,
    "[/v1]/chat/completions/input_tokens": chat.count_tokens,
    "[/v1]/chat/completions/control": chat.control,
    "[/v1]/responses/input_tokens": responses.count_tokens,
    "/v1/messages/count_tokens": anthropic.count_tokens,
    "/slots/{id}": saved_slots.act,
    "/delete_prompt": saved_slots.delete,
    "/rename_prompt": saved_slots.rename,
    "/lora-adapters": adapters.scale_loras,
    "/control-vectors/load": adapters.load_vector,
    "/control-vectors/unload": adapters.unload_vector,
    "/control-vectors/apply": adapters.apply_vectors,
}
_QUEUED: dict[str, Handler] = {
    "/completion": native.completion,
    "/completions": native.completion,
    "/infill": native.infill,
    "/v1/completions": completions.create,
    "[/v1]/chat/completions": chat.create,
    "[/v1]/responses": responses.create,
    "/v1/messages": anthropic.create,
    "/embedding": embeddings.native,
    "/embeddings": embeddings.native,
    "/v1/embeddings": embeddings.openai,
    "[/v1]/rerank": embeddings.rerank,
    "[/v1]/reranking": embeddings.rerank,
}
_UPLOADS: dict[str, Handler] = {
    "[/v1]/audio/transcriptions": transcriptions.transcribe,
    "[/v1]/audio/translations": transcriptions.translate,
}


def create_app(access: Access | None, memory: Memory | None = None) -> Starlette:
    """Every route answers 503 until `app.state.service` or `app.state.voices` is set."""
    app = app_with(routes(memory), access)
    app.state.service = app.state.voices = None
    return app


def app_with(table: list[BaseRoute], access: Access | None) -> Starlette:
    """Without `access`, a call has been checked already, and comes with its tenant."""
    handled = (StrettoError, HTTPException, ClientDisconnect, Exception)
    return Starlette(
        routes=table,
        middleware=[Middleware(Guard, access)] if access else [],
        exception_handlers=dict.fromkeys(handled, _on_error),
    )


def routes(memory: Memory | None = None) -> list[BaseRoute]:
    memory, queue = memory or Memory(), Queue()
    tables = (
        ("POST", _QUEUED, queue),
        ("POST", _UPLOADS, queue),
        ("POST", _POST, None),
        ("GET", _GET, None),
        ("DELETE", _DELETE, None),
    )
    endpoints: list[tuple[str, str, ASGIApp]] = [
        (method, path, Endpoint(handler, memory, waits_in, table is _UPLOADS, handler in _SLOW))
        for method, table, waits_in in tables
        for path, handler in table.items()
    ]
    endpoints.append(("POST", "[/v1]/audio/speech", SpeechEndpoint()))
    found = [
        Route(spelling, endpoint, methods=[method])
        for method, path, endpoint in endpoints
        for spelling in spellings(path)
    ]
    return [*found, *realtime.routes()]


def spellings(path: str) -> list[str]:
    """One that begins with [/v1] exists with and without it."""
    return sorted({path.replace("[/v1]", prefix) for prefix in ("", "/v1")})


def takes_upload(path: str) -> bool:
    return any(path in spellings(each) for each in _UPLOADS)


async def _on_error(request: Request, error: Exception) -> Any:
    if isinstance(error, ClientDisconnect):
        return None  # nobody would read it, and the log says "dropped"
    if isinstance(error, HTTPException):
        error = HttpError(error.status_code, f"{error.detail}: {request.method} {request.url.path}")
    if not isinstance(error, StrettoError):
        error = StrettoError(f"internal error: {first_line(error)}")
    return error_response(error)
