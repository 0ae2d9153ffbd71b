"""Errors in the shape that a route's clients expect: llama-server's, OpenAI's or Anthropic's."""

import re

from starlette.types import ASGIApp, Receive, Scope, Send

from stretto.api.wire import HttpError, Json, json_response
from stretto.core.errors import (
    ContextExceededError,
    NotFoundError,
    RequestError,
    StrettoError,
    UnavailableError,
    UnsupportedError,
)

_STATUSES = {RequestError: 400, UnsupportedError: 501, UnavailableError: 503}
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    500: "server_error",
    501: "not_supported_error",
    503: "unavailable_error",
}
_ANTHROPIC_TYPES = _TYPES | {
    413: "request_too_large",
    500: "api_error",
    501: "api_error",
    503: "overloaded_error",
}
_OPENAI_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded", 500: "server_error"}
_OPENAI_ROUTE = re.compile(
    r"/(v1/completions|chat/completions|responses|v1/embeddings|audio|realtime)\b"
)


def status_of(error: StrettoError) -> int:
    if isinstance(error, HttpError):
        return error.status
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


def native_error(error: StrettoError) -> Json:
    status = status_of(error)
    body: Json = {"code": status, "message": str(error)}
    body["type"] = _TYPES.get(status, "invalid_request_error")
    if isinstance(error, RequestError):
        body["param"] = error.field
    if isinstance(error, ContextExceededError):
        body["type"] = "exceed_context_size_error"
        body |= {"n_prompt_tokens": error.prompt_tokens, "n_ctx": error.context}
    return {"error": body}


def openai_error(error: StrettoError) -> Json:
    """Its code is a word. Agents shorten their history only if they recognise it."""
    code = _OPENAI_CODES.get(status_of(error))
    if isinstance(error, ContextExceededError):
        code = "context_length_exceeded"
    elif isinstance(error, NotFoundError):
        code = f"{str(error.field).removesuffix('_id')}_not_found"
    return {"error": {"param": None} | native_error(error)["error"] | {"code": code}}


def anthropic_error(error: StrettoError) -> Json:
    body = native_error(error)["error"]
    body["type"] = _ANTHROPIC_TYPES.get(body["code"], "invalid_request_error")
    if isinstance(error, ContextExceededError):  # Claude Code looks for these words
        counts = f"{error.prompt_tokens} tokens > {error.context} maximum"
        body["message"] = f"prompt is too long: {counts}; {error}"
    return {"type": "error", "error": body}


def error_response(error: StrettoError) -> ASGIApp:
    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        shape = openai_error if _OPENAI_ROUTE.search(scope["path"]) else native_error
        shape = anthropic_error if "/v1/messages" in scope["path"] else shape
        response = json_response(shape(error), status_of(error))
        if response.status_code == 429:
            response.headers["retry-after"] = "1"
        await response(scope, receive, send)

    return respond
