"""JSON bodies in, JSON and errors out."""

import json
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from stretto.core.errors import (
    ContextExceededError,
    RequestError,
    StrettoError,
    UnavailableError,
    UnsupportedError,
)

Json = dict[str, Any]

LARGEST_BODY = 32 * 2**20

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_SLICE = 16


class HttpError(StrettoError):
    """A refusal that has nothing to do with the model."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    500: "server_error",
    501: "not_supported_error",
    503: "unavailable_error",
}


async def read_body(request: Request) -> bytes:
    too_large = HttpError(413, f"the body is larger than the limit of {LARGEST_BODY >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY:
            raise too_large
    return bytes(body)


def decode_json(body: bytes) -> Any:
    """Whatever the content type says, since `curl -d` calls everything a form."""
    try:
        return json.loads(body)
    except RecursionError:
        raise RequestError("body", "it is nested too deeply") from None
    except ValueError as error:
        raise RequestError("body", f"it is not valid JSON ({error})") from None


def encode_json(value: Any) -> bytes:
    return _ENCODER.encode(value).encode(errors="replace")


def json_response(value: Any, status: int = 200) -> Response:
    return Response(_encode_in_slices(value), status, media_type="application/json")


def _encode_in_slices(value: Any) -> bytes:
    """One call for a large reply would hold the GIL, and so stop the engine, until it was done."""
    if isinstance(value, dict):
        members = (encode_json(key) + b":" + _encode_in_slices(item) for key, item in value.items())
        return b"{%b}" % b",".join(members)
    if not isinstance(value, list):
        return encode_json(value)
    if len(value) <= _SLICE:
        return b"[%b]" % b",".join(map(_encode_in_slices, value))
    slices = (value[start : start + _SLICE] for start in range(0, len(value), _SLICE))
    return b"[%b]" % b",".join(encode_json(part)[1:-1] for part in slices)


def describe_error(error: StrettoError) -> tuple[int, Json]:
    """The status and the body."""
    extra: Json = {}
    match error:
        case ContextExceededError():
            status = 400
            extra = {
                "type": "exceed_context_size_error",
                "n_prompt_tokens": error.prompt_tokens,
                "n_ctx": error.context,
            }
        case RequestError():
            status, extra = 400, {"param": error.field}
        case HttpError():
            status = error.status
        case UnsupportedError():
            status = 501
        case UnavailableError():
            status = 503
        case _:
            status = 500
    kind = _ERROR_TYPES.get(status, "invalid_request_error")
    return status, {"error": {"code": status, "message": str(error), "type": kind, **extra}}


def error_response(error: StrettoError) -> Response:
    status, body = describe_error(error)
    return json_response(body, status)
