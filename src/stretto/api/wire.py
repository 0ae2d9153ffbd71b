"""JSON bodies in, and JSON out."""

import json
import math
import secrets
import zlib
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from stretto.core.errors import RequestError, StrettoError
from stretto.core.fields import nesting

Json = dict[str, Any]

LARGEST_BODY = 32 * 2**20
LARGEST_BODY_WITH_MEDIA = 128 * 2**20  # a conversation brings all its pictures on every turn
DEEPEST_BODY = 128

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_SLICE = 16


class HttpError(StrettoError):
    """A refusal that has nothing to do with the model."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(16)


async def read_body(request: Request, limit: int) -> bytes:
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise _too_large(limit)
    return bytes(body)


def decode_json(body: bytes, content_encoding: str = "", limit: int = LARGEST_BODY) -> Any:
    """Whatever the content type says, since `curl -d` calls everything a form.

    Broken characters are replaced: an agent would send them again on every turn.
    """
    body = _inflated(body, content_encoding.strip().lower(), limit)
    too_deep = RequestError("body", f"it is nested more deeply than the limit of {DEEPEST_BODY}")
    try:
        value = json.loads(body.decode(json.detect_encoding(body), "replace"), strict=False)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise RequestError("body", f"it is not valid JSON ({error})") from None
    if body.count(b"[") + body.count(b"{") > DEEPEST_BODY and nesting(value) > DEEPEST_BODY:
        raise too_deep
    return value


def encode_json(value: Any) -> bytes:
    try:
        text = _ENCODER.encode(value)
    except ValueError:
        text = _ENCODER.encode(_finite(value))
    return text.encode(errors="replace")


def encode_in_slices(value: Any) -> bytes:
    """One call for a large reply would hold the GIL, and so stop the engine, until it was done."""
    if isinstance(value, dict):
        members = (encode_json(key) + b":" + encode_in_slices(item) for key, item in value.items())
        return b"{%b}" % b",".join(members)
    if not isinstance(value, list):
        return encode_json(value)
    if len(value) <= _SLICE:
        return b"[%b]" % b",".join(map(encode_in_slices, value))
    slices = (value[start : start + _SLICE] for start in range(0, len(value), _SLICE))
    return b"[%b]" % b",".join(encode_json(part)[1:-1] for part in slices)


def server_event(data: bytes, name: str = "") -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: %b\n\n" % data


def json_response(value: Any, status: int = 200) -> Response:
    return Response(encode_in_slices(value), status, media_type="application/json")


def _too_large(limit: int) -> HttpError:
    return HttpError(413, f"the body is larger than the limit of {limit >> 20} MiB")


def _inflated(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding in ("", "identity"):
        return body
    if encoding not in ("gzip", "deflate"):
        raise HttpError(415, f"the Content-Encoding {encoding[:40]!r} is not supported; use gzip")
    try:
        body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, limit + 1)
    except zlib.error:
        raise RequestError("body", f"it is not valid {encoding}") from None
    if len(body) > limit:
        raise _too_large(limit)
    return body


def _finite(value: Any) -> Any:
    """JSON has no infinity, and llama-server writes null for it."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
