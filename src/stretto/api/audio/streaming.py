"""The pieces of a reply that is sent while it is being made."""

from starlette.types import Send

from stretto.api.wire import Json, encode_json, server_event


def frame(event: Json) -> bytes:
    return server_event(encode_json(event))


async def write(send: Send, data: bytes, *, more: bool = True) -> None:
    await send({"type": "http.response.body", "body": data, "more_body": more})
