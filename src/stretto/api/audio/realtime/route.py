"""The WebSocket: who gets a session, and the flow of its messages in both directions."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from starlette.datastructures import Headers
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.types import Receive, Scope, Send

from stretto import hearing
from stretto.api.audio.realtime.events import Events
from stretto.api.exchange import hand_over, off_loop, until_first_ends
from stretto.api.site import SHUTDOWN
from stretto.api.wire import HttpError
from stretto.chat.service import Service
from stretto.core.errors import StrettoError, UnavailableError, UnsupportedError

if TYPE_CHECKING:
    from stretto.api.audio.realtime.session import Session

STALL_SECONDS = 10.0  # without an event, after which speech counts as having stopped
_PATHS = "/realtime", "/v1/realtime"
_POLICY_VIOLATION, _RESTARTING = 1008, 1012


def routes() -> list[BaseRoute]:
    door = _Door()
    return [WebSocketRoute("/{path:path}", door), *(Route(path, door) for path in _PATHS)]


class _Door:
    """Sessions are counted apart from calls, so that idle ones keep no call out."""

    def __init__(self) -> None:
        self._sessions = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "websocket":
            raise HttpError(426, "this route is a WebSocket; a proxy must pass on `Upgrade`")
        if scope["path"] not in _PATHS:
            raise HttpError(404, "the only WebSocket is /v1/realtime")
        state = scope["app"].state
        if (service := state.service) is None:
            if state.voices is not None:
                raise UnsupportedError("this server only speaks; to hear, serve Whisper")
            raise UnavailableError("Loading model")
        if self._sessions >= (limit := service.model.settings.parallel + service.serving.max_queue):
            raise HttpError(429, f"{limit} sessions are open, the limit of -np plus --max-queue")
        self._sessions += 1
        try:
            await _Connection(scope, receive, send).serve(service)
        finally:
            self._sessions -= 1


class _Closing(NamedTuple):
    code: int
    cause: StrettoError


class _Connection:
    """An event is taken only when the last one's answers have left, so nothing piles up."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._inbox: asyncio.Queue[str | _Closing | None] = asyncio.Queue(1)  # None is binary
        self._outbox: asyncio.Queue[str] = asyncio.Queue()
        self._thread = ThreadPoolExecutor(1, "stretto-session")
        self._loop = asyncio.get_running_loop()
        is_beta = "openai-beta.realtime-v1" in scope["subprotocols"]
        is_beta |= "realtime=v1" in Headers(scope=scope).get("openai-beta", "")
        self._events = Events(partial(hand_over, self._loop, self._outbox.put_nowait), is_beta)

    async def serve(self, service: Service) -> None:
        session = await off_loop(lambda: _new_session(service, self._scope["tenant"], self._events))
        await self._receive()
        # A browser gives up unless one of the subprotocols that it offers is chosen.
        chosen = "realtime" if "realtime" in self._scope["subprotocols"] else None
        with suppress(OSError):  # the client has gone
            await self._send({"type": "websocket.accept", "subprotocol": chosen})
            try:
                await until_first_ends(self._read(), self._write(), self._work(session))
            finally:
                session.cancel()
                self._thread.submit(session.cancel)  # for a turn that it was just opening
                self._thread.shutdown(wait=False)

    async def _read(self) -> None:
        while True:
            try:
                message = await self._receive()
            except HttpError as stalled:
                await self._inbox.put(_Closing(_POLICY_VIOLATION, stalled))
                continue
            if message["type"] == "websocket.disconnect":
                return
            if message["type"] == SHUTDOWN:
                cause = UnavailableError("the server is stopping")
                await self._inbox.put(_Closing(_RESTARTING, cause))
            else:
                await self._inbox.put(message.get("text"))

    async def _write(self) -> None:
        while True:
            await self._send({"type": "websocket.send", "text": await self._outbox.get()})
            self._outbox.task_done()

    async def _work(self, session: "Session") -> None:
        await self._do(session.greet)
        while not isinstance(message := await self._next(session), _Closing):
            await self._do(partial(session.handle, message))
        await self._do(session.finish)
        await self._do(partial(self._events.refuse, message.cause))
        reason = str(message.cause)
        await self._send({"type": "websocket.close", "code": message.code, "reason": reason})

    async def _next(self, session: "Session") -> str | _Closing | None:
        if session.is_in_speech:
            with suppress(TimeoutError):
                async with asyncio.timeout(STALL_SECONDS):
                    return await self._inbox.get()
            await self._do(session.finish)
        return await self._inbox.get()

    async def _do(self, work: Callable[[], None]) -> None:
        await self._loop.run_in_executor(self._thread, work)
        await self._outbox.join()


def _new_session(service: Service, tenant: str, events: Events) -> "Session":
    hearing.transcriber(service)  # a deaf model is named before a missing extra
    from stretto.api.audio.realtime.session import Session

    return Session(service, tenant, events)
