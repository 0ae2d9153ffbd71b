"""The table of routes."""

import asyncio
from collections.abc import Callable
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from stretto.api import adapters, embeddings, info, native, openai
from stretto.api.guard import Access, Guard
from stretto.api.wire import HttpError, decode_json, error_response, read_body
from stretto.chat.service import Service
from stretto.core.errors import StrettoError, UnavailableError, first_line

Reader = Callable[[Service], Response]
Handler = Callable[[Service, Any, str], ASGIApp]  # takes the decoded body and the tenant

_GET: dict[str, Reader] = {
    "/health": info.health,
    "/v1/health": info.health,
    "/models": info.models,
    "/v1/models": info.models,
    "/props": info.props,
    "/lora-adapters": adapters.loras,
    "/control-vectors": adapters.vectors,
}
_POST: dict[str, Handler] = {
    "/completion": native.completion,
    "/completions": native.completion,
    "/v1/completions": openai.completions,
    "/chat/completions": openai.chat_completions,
    "/v1/chat/completions": openai.chat_completions,
    "/tokenize": info.tokenize,
    "/detokenize": info.detokenize,
    "/embedding": embeddings.native,
    "/embeddings": embeddings.native,
    "/v1/embeddings": embeddings.openai,
    "/rerank": embeddings.rerank,
    "/reranking": embeddings.rerank,
    "/v1/rerank": embeddings.rerank,
    "/v1/reranking": embeddings.rerank,
    "/lora-adapters": adapters.scale_loras,
    "/control-vectors/load": adapters.load_vector,
    "/control-vectors/unload": adapters.unload_vector,
    "/control-vectors/apply": adapters.apply_vectors,
}


def create_app(access: Access) -> Starlette:
    """Every route answers 503 until `app.state.service` is set."""
    routes = [Route(path, _get(reader)) for path, reader in _GET.items()]
    routes += [Route(path, _post(handler), methods=["POST"]) for path, handler in _POST.items()]
    middleware = [Middleware(Guard, access)]
    if access.cors_origins:  # outermost, since a browser's preflight carries no key
        cors = Middleware(CORSMiddleware, access.cors_origins, ["GET", "POST"], allow_headers=["*"])
        middleware.insert(0, cors)
    handled = (StrettoError, HTTPException, ClientDisconnect, Exception)
    app = Starlette(
        routes=routes, middleware=middleware, exception_handlers=dict.fromkeys(handled, _on_error)
    )
    app.state.service = None
    return app


def _service(request: Request) -> Service:
    service: Service | None = request.app.state.service
    if service is None:
        raise UnavailableError("Loading model")
    return service


def _get(reader: Reader) -> Callable[[Request], Any]:
    async def endpoint(request: Request) -> Response:
        return reader(_service(request))

    return endpoint


def _post(handler: Handler) -> Callable[[Request], Any]:
    async def endpoint(request: Request) -> ASGIApp:
        service, body, tenant = _service(request), await read_body(request), request.scope["tenant"]
        # Parsing, templates and tokenizing would hold up other callers' streams.
        return await asyncio.to_thread(lambda: handler(service, decode_json(body), tenant))

    return endpoint


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = HttpError(error.status_code, f"{error.detail}: {request.method} {request.url.path}")
    if not isinstance(error, StrettoError):
        error = StrettoError(f"internal error: {first_line(error)}")
    return error_response(error)
