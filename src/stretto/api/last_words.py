"""How a reply that has begun ends, when the process that was making it is lost."""

from starlette.datastructures import Headers
from starlette.types import Message

from stretto.api.errors import anthropic_error, native_error, openai_error
from stretto.api.wire import encode_json, new_id, server_event
from stretto.core.errors import StrettoError

_SERVER_ERROR = 1011  # a WebSocket's closing code


def last_words(failure: StrettoError, path: str, opening: Message) -> list[Message]:
    """The status has been sent with `opening`, so the stream must tell. A file is just cut off."""
    if opening["type"] == "websocket.accept":
        event = {"type": "error", "event_id": new_id("event_")} | openai_error(failure)
        return [
            {"type": "websocket.send", "text": encode_json(event).decode()},
            {"type": "websocket.close", "code": _SERVER_ERROR, "reason": "the model has stopped"},
        ]
    if Headers(raw=opening["headers"]).get("content-type", "").startswith("text/event-stream"):
        return [{"type": "http.response.body", "body": _error_event(failure, path)}]
    return []


def _error_event(failure: StrettoError, path: str) -> bytes:
    """In the dialect of the route."""
    if path in ("/completion", "/completions", "/infill"):
        return server_event(encode_json(native_error(failure)))
    if path.endswith("/messages"):
        return server_event(encode_json(anthropic_error(failure)), "error")
    event = openai_error(failure)
    if path.endswith("/responses"):
        event |= {key: event["error"][key] for key in ("code", "message", "param")}
        return server_event(encode_json({"type": "error"} | event), "error")
    return server_event(encode_json({"type": "error"} | event if "/audio/" in path else event))
