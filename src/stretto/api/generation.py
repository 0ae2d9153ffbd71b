"""Runs requests for an HTTP caller, streamed or not, and cancels them when the caller leaves."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from starlette.types import Receive, Scope, Send

from stretto.api.bodies import GenerationBody
from stretto.api.exchange import hand_over, unless_disconnected
from stretto.api.wire import Json, describe_error, encode_json, error_response, json_response
from stretto.engine.engine import Engine
from stretto.engine.messages import Event, Failed, Finished, Request, Token


@dataclass
class Choice:
    """One of the replies to a call, as far as it has come."""

    index: int
    request: Request
    tokens: list[Token] = field(default_factory=list)
    ending: Finished | None = None

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)

    @property
    def finished(self) -> Finished:
        assert self.ending
        return self.ending


class Dialect(Protocol):
    """How a route writes one call's events."""

    def whole(self, choices: Sequence[Choice]) -> Any: ...

    def chunks(self, choice: Choice, event: Token | Finished) -> Iterator[Json]: ...

    def closing(self, choices: Sequence[Choice]) -> Iterator[Json | str]: ...


class GenerationResponse:
    """An ASGI response. A reply that is not streamed is the same events, collected."""

    def __init__(
        self, engine: Engine, body: GenerationBody, requests: list[Request], dialect: Dialect
    ) -> None:
        self._engine, self._body, self._dialect = engine, body, dialect
        self._choices = [Choice(index, request) for index, request in enumerate(requests)]
        self._events: asyncio.Queue[tuple[Choice, Event]] = asyncio.Queue()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop = asyncio.get_running_loop()
        with ExitStack() as cleanup:
            for choice in self._choices:
                sink = partial(self._sink, loop, choice)
                cleanup.callback(self._engine.submit(choice.request, sink, choice.index))
            answer = (
                self._stream(send) if self._body.stream else self._collect(scope, receive, send)
            )
            await unless_disconnected(answer, receive)

    def _sink(self, loop: asyncio.AbstractEventLoop, choice: Choice, event: Event) -> None:
        """On the engine's thread. Waking the event loop would take a core from the next step."""
        if isinstance(event, Token) and not self._body.stream:
            choice.tokens.append(event)
        else:
            hand_over(loop, self._events.put_nowait, (choice, event))

    async def _collect(self, scope: Scope, receive: Receive, send: Send) -> None:
        for _ in self._choices:
            choice, event = await self._events.get()
            if isinstance(event, Failed):
                return await error_response(event.error)(scope, receive, send)
            assert isinstance(event, Finished)
            choice.ending = event
        response = await asyncio.to_thread(
            lambda: json_response(self._dialect.whole(self._choices))
        )
        return await response(scope, receive, send)

    async def _stream(self, send: Send) -> None:
        async def write(data: bytes, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": more})

        headers = [
            (b"content-type", b"text/event-stream; charset=utf-8"),
            (b"cache-control", b"no-cache"),
            (b"x-accel-buffering", b"no"),
        ]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        patience = self._body.sse_ping_interval
        unfinished = len(self._choices)
        while unfinished:
            try:
                async with asyncio.timeout(max(patience, 0.1) if patience > 0 else None):
                    choice, event = await self._events.get()
            except TimeoutError:
                await write(b":\n\n")
                continue
            if isinstance(event, Failed):
                return await write(_as_event(describe_error(event.error)[1]), more=False)
            if isinstance(event, Token):
                choice.tokens.append(event)
            else:
                choice.ending, unfinished = event, unfinished - 1
            if data := b"".join(map(_as_event, self._dialect.chunks(choice, event))):
                await write(data)
        return await write(
            b"".join(map(_as_event, self._dialect.closing(self._choices))), more=False
        )


def _as_event(chunk: Json | str) -> bytes:
    return b"data: " + (chunk.encode() if isinstance(chunk, str) else encode_json(chunk)) + b"\n\n"
