"""The table of routes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from stretto import hearing
from stretto.api import adapters, embeddings, info, metrics, native, saved_slots, slots, tokens
from stretto.api.anthropic import routes as anthropic
from stretto.api.audio import transcriptions, voices_only
from stretto.api.audio.realtime import route as realtime
from stretto.api.audio.speech import SpeechEndpoint
from stretto.api.call import Call, Memory
from stretto.api.errors import error_response
from stretto.api.exchange import off_loop, off_loop_in_turn
from stretto.api.guard import Access, Guard
from stretto.api.openai import chat, completions
from stretto.api.responses import routes as responses
from stretto.api.uploads import form_of
from stretto.api.wire import (
    LARGEST_BODY,
    LARGEST_BODY_WITH_MEDIA,
    HttpError,
    decode_json,
    read_body,
)
from stretto.chat.service import Service
from stretto.core.errors import StrettoError, UnavailableError, first_line

Handler = Callable[[Call], ASGIApp]

# A path that begins with [/v1] exists with and without it.
_GET: dict[str, Handler] = {
    "[/v1]/health": info.health,
    "[/v1]/models": info.models,
    "/v1/models/{id:path}": info.model,
    "[/v1]/props": info.props,
    "/slots": slots.listing,
    "/slots/list": slots.sequences,
    "/list": saved_slots.listing,
    "/metrics": metrics.report,
    "/lora-adapters": adapters.loras,
    "/control-vectors": adapters.vectors,
    "[/v1]/responses/{id}": responses.retrieve,
    "[/v1]/responses/{id}/input_items": responses.input_items,
}
_SLOW = {info.props, slots.sequences, saved_slots.listing}  # too slow for the event loop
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


def create_app(access: Access) -> Starlette:
    """Every route answers 503 until `app.state.service` or `app.state.voices` is set."""
    memory, queue = Memory(), _Queue()
    tables = (
        ("POST", _QUEUED, queue),
        ("POST", _UPLOADS, queue),
        ("POST", _POST, None),
        ("GET", _GET, None),
        ("DELETE", _DELETE, None),
    )
    routes = [
        Route(spelling, _Endpoint(handler, memory, waits_in), methods=[method])
        for method, table, waits_in in tables
        for path, handler in table.items()
        for spelling in {path.replace("[/v1]", prefix) for prefix in ("", "/v1")}
    ]
    speech = SpeechEndpoint()
    routes += [Route(f"{prefix}/audio/speech", speech, methods=["POST"]) for prefix in ("", "/v1")]
    middleware = [Middleware(Guard, access)]
    handled = (StrettoError, HTTPException, ClientDisconnect, Exception)
    app = Starlette(
        routes=[*routes, *realtime.routes()],
        middleware=middleware,
        exception_handlers=dict.fromkeys(handled, _on_error),
    )
    app.state.service = app.state.voices = None
    return app


class _Queue:
    """Counts the calls that use the engine. Only the event loop touches it."""

    def __init__(self) -> None:
        self._calls = 0

    @contextmanager
    def place(self, service: Service) -> Iterator[None]:
        limit = service.serving.max_queue
        if self._calls >= service.model.settings.parallel + limit:
            raise HttpError(429, f"{limit} calls are waiting, which is the limit of --max-queue")
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1


class _Endpoint:
    def __init__(self, handler: Handler, memory: Memory, queue: _Queue | None) -> None:
        self._handler, self._memory, self._queue = handler, memory, queue

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if (service := request.app.state.service) is None:
            if (voices := request.app.state.voices) is None:
                raise UnavailableError("Loading model")
            return await voices_only.answer(voices, self._handler, request)(scope, receive, send)
        parameters = {**request.query_params, **request.path_params}
        call = Call(service, self._memory, scope["tenant"], parameters)
        if request.method != "POST":
            respond = partial(self._handler, call)
            response = await off_loop(respond) if self._handler in _SLOW else respond()
            return await response(scope, receive, send)
        if self._queue and self._handler in _UPLOADS.values():
            hearing.transcriber(service)  # refuses before the file is sent
            with self._queue.place(service):  # first, as it also limits the temporary files
                async with form_of(request) as form:
                    response = await off_loop(partial(self._handler, call._replace(body=form)))
                    return await response(scope, receive, send)
        limit = LARGEST_BODY_WITH_MEDIA if service.media else LARGEST_BODY
        body, encoding = (
            await read_body(request, limit),
            request.headers.get("content-encoding", ""),
        )
        decoded = cache(lambda: decode_json(body, encoding, limit) if body else None)
        with self._queue.place(service) if self._queue else nullcontext():
            response = await off_loop_in_turn(
                lambda may_wait: self._handler(call._replace(body=decoded(), may_wait=may_wait))
            )
            decoded.cache_clear()
            return await response(scope, receive, send)


async def _on_error(request: Request, error: Exception) -> Any:
    if isinstance(error, HTTPException):
        error = HttpError(error.status_code, f"{error.detail}: {request.method} {request.url.path}")
    if not isinstance(error, StrettoError):
        error = StrettoError(f"internal error: {first_line(error)}")
    return error_response(error)
