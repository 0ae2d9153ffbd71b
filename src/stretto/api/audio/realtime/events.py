"""What the server tells a session's client."""

from collections.abc import Callable

from stretto.api.errors import openai_error
from stretto.api.wire import Json, encode_json, new_id
from stretto.core.errors import StrettoError


class Events:
    """Any thread may send one. `post` must not block."""

    def __init__(self, post: Callable[[str], None], is_beta: bool) -> None:
        self._post, self.is_beta = post, is_beta

    def send(self, kind: str, **fields: object) -> None:
        self._post(encode_json({"type": kind, "event_id": new_id("event_"), **fields}).decode())

    def refuse(self, error: StrettoError, event_id: str | None = None, **more: str) -> None:
        self.send("error", error=described(error) | {"event_id": event_id} | more)


def described(error: StrettoError) -> Json:
    body: Json = openai_error(error)["error"]
    return body
