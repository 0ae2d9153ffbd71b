"""Passes a call to a model, and its reply back as it comes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import closing
from dataclasses import dataclass

from starlette.types import Message, Receive, Scope, Send

from stretto.api.last_words import last_words
from stretto.api.wire import HttpError
from stretto.core.errors import UnavailableError
from stretto.router.child import Child
from stretto.router.link import END, STALLED, Link

# The tenant stands for the API key.
_SHARED = "type", "method", "path", "query_string", "headers", "subprotocols", "tenant"


class UnreachableError(UnavailableError):
    """The call has not reached the model, so it can be made again."""


@dataclass(frozen=True)
class Reply:
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status, "headers": self.headers})
        await send({"type": "http.response.body", "body": self.body})


async def relay(child: Child, scope: Scope, messages: AsyncIterator[Message], send: Send) -> None:
    """Each side waits for the other, so nothing piles up. To cancel this cancels the work."""
    with closing(await _connect(child)) as link:
        await link.write({key: scope[key] for key in _SHARED if key in scope})
        sending = asyncio.create_task(_send_all(messages, link))
        opening: Message | None = None
        try:
            while message := await link.read():
                if message["type"] == END:
                    return
                opening = opening or message
                await send(message)
        finally:
            sending.cancel()
    failure = await child.failure()
    if not opening:
        raise failure
    for message in last_words(failure, scope["path"], opening):
        await send(message)


async def ask(child: Child, path: str, like: Scope | None = None) -> Reply:
    """A short call without a body; by default, a GET of the router's own."""
    scope = {"type": "http", "method": "GET", "query_string": b"", "headers": [], "tenant": ""}
    parts: list[Message] = []

    async def keep(message: Message) -> None:
        parts.append(message)

    async def no_body() -> AsyncIterator[Message]:
        yield {"type": "http.request"}

    await relay(child, {**(like or scope), "path": path}, no_body(), keep)
    if len(parts) < 2:
        raise await child.failure()
    return Reply(parts[0]["status"], parts[0]["headers"], b"".join(p["body"] for p in parts[1:]))


async def session_messages(receive: Receive) -> AsyncIterator[Message]:
    """All that a WebSocket's caller sends."""
    while True:
        try:
            message = await receive()
        except HttpError as stalled:
            message = {"type": STALLED, "cause": str(stalled)}
        yield message
        if message["type"] == "websocket.disconnect":
            return


async def _connect(child: Child) -> Link:
    try:
        return await child.connect()
    except (ConnectionError, FileNotFoundError):
        raise UnreachableError(str(await child.failure())) from None
    except OSError as error:
        raise UnavailableError(f"the model {child.name!r} is out of reach: {error}") from None


async def _send_all(messages: AsyncIterator[Message], link: Link) -> None:
    async for message in messages:
        if not await link.write(message):
            return
