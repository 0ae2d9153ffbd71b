"""Runs requests for an HTTP caller, streamed or not, and cancels them when the caller leaves."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from starlette.types import Receive, Scope, Send

from stretto.api.bodies import GenerationBody
from stretto.api.errors import error_response, native_error
from stretto.api.exchange import hand_over, off_loop, unless_disconnected
from stretto.api.wire import Json, encode_in_slices, encode_json, json_response, server_event
from stretto.core.errors import StrettoError, as_failure
from stretto.engine.engine import Engine, Ticket
from stretto.engine.messages import Event, Failed, Finished, Progress, PromptScores, Request, Token

Update = Progress | PromptScores | Token | Finished
Frame = Json | bytes  # an event of a stream, or what is sent as it is

STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


def exhaust(steps: Iterable[object]) -> None:
    deque(steps, maxlen=0)


class Dialect(ABC):
    """How a route writes one call's events. `index` is the number of a request in the call."""

    names_events = False  # with a line of its own for their type

    def opening(self) -> Iterable[Frame]:
        return ()

    @abstractmethod
    def chunks(self, index: int, update: Update) -> Iterable[Frame]: ...

    def collect(self, index: int, update: Update) -> None:
        """In place of `chunks`, for a reply that is not streamed."""
        exhaust(self.chunks(index, update))

    def closing(self) -> Iterable[Frame]:
        return ()

    def keep_alive(self) -> Frame:
        return b":\n\n"

    def failure(self, error: StrettoError) -> Frame:
        return native_error(error)

    @abstractmethod
    def whole(self) -> Any:
        """The reply that is not streamed, once all events have passed through `collect`."""


class GenerationResponse:
    """An ASGI response. A reply that is not streamed is the same events, collected."""

    def __init__(
        self, engine: Engine, body: GenerationBody, requests: Sequence[Request], dialect: Dialect
    ) -> None:
        self._engine, self._body, self._requests, self._dialect = engine, body, requests, dialect
        self._events: asyncio.Queue[tuple[int, Event]] = asyncio.Queue()
        self._collected: list[tuple[int, Update]] = []
        self.tickets: list[Ticket] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop = asyncio.get_running_loop()

        def submit() -> None:
            for index, request in enumerate(self._requests):
                ticket = self._engine.submit(request, partial(self._sink, loop, index), index)
                self.tickets.append(ticket)
                cleanup.callback(ticket.cancel)

        with ExitStack() as cleanup:
            cleanup.callback(self.tickets.clear)
            await off_loop(submit)
            answer = (
                self._stream(send) if self._body.stream else self._collect(scope, receive, send)
            )
            await unless_disconnected(answer, receive)

    def _sink(self, loop: asyncio.AbstractEventLoop, index: int, event: Event) -> None:
        """On the engine's thread. Waking the event loop would take a core from the next step."""
        if not self._body.stream and not isinstance(event, Failed):
            self._collected.append((index, event))
        if self._body.stream or isinstance(event, Finished | Failed):
            hand_over(loop, self._events.put_nowait, (index, event))

    async def _collect(self, scope: Scope, receive: Receive, send: Send) -> None:
        def whole() -> Any:
            for index, update in self._collected:
                self._dialect.collect(index, update)
            return json_response(self._dialect.whole())

        for _ in self._requests:
            if isinstance(ending := (await self._events.get())[1], Failed):
                return await error_response(ending.error)(scope, receive, send)
        response = await off_loop(whole)
        await response(scope, receive, send)
        return None

    async def _stream(self, send: Send) -> None:
        clock, dialect = asyncio.get_running_loop().time, self._dialect
        patience = max(self._body.sse_ping_interval, 0.1)
        # From the last write, as tokens that are held back break no silence
        silence_ends = 0.0

        async def write(frames: Iterable[Frame], *, more: bool = True, large: bool = False) -> None:
            nonlocal silence_ends
            encode = partial(self._encode, frames, encode_in_slices if large else encode_json)
            if (data := await off_loop(encode) if large else encode()) or not more:
                await send({"type": "http.response.body", "body": data, "more_body": more})
                silence_ends = clock() + patience

        await send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS})
        silence_ends, unfinished = clock() + patience, len(self._requests)
        await write(dialect.opening(), large=self._body.echo)
        while unfinished:
            try:
                async with asyncio.timeout_at(
                    silence_ends if self._body.sse_ping_interval > 0 else None
                ):
                    index, event = await self._events.get()
            except TimeoutError:
                await write([dialect.keep_alive()])
                continue
            if isinstance(event, Failed):
                return await write([dialect.failure(event.error)], more=False)
            unfinished -= isinstance(event, Finished)
            try:
                await write(dialect.chunks(index, event), large=not isinstance(event, Token))
            except Exception as error:  # the status has been sent, so the stream must tell
                return await write([dialect.failure(as_failure(error))], more=False)
        return await write(dialect.closing(), more=False)

    def _encode(self, frames: Iterable[Frame], encode: Callable[[Json], bytes]) -> bytes:
        def event(frame: Json) -> bytes:
            return server_event(encode(frame), frame["type"] if self._dialect.names_events else "")

        return b"".join(frame if isinstance(frame, bytes) else event(frame) for frame in frames)
