"""One model with all of the server's routes, called through Ray instead of a socket."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from typing import NamedTuple

from ray import serve
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Scope

from stretto.api.app import create_app
from stretto.api.errors import error_response
from stretto.api.wire import HttpError, Json
from stretto.chat.service import Service
from stretto.cluster.wish import REPLICA_HEADER, Wish
from stretto.core.errors import UnavailableError
from stretto.speaking.voice import Voices

log = logging.getLogger(__name__)

Loader = Callable[[ExitStack], tuple[Service | None, Voices | None]]


class Output(NamedTuple):
    replica: str
    messages: list[Message]


class Replica:
    def __init__(self, load: Loader) -> None:
        self._running, self._app = ExitStack(), create_app(None)  # the front guards
        self._name = serve.get_replica_context().replica_id.unique_id
        self._inboxes: dict[str, asyncio.Queue[Message]] = {}
        self._service, self._app.state.voices = load(self._running)
        self._app.state.service = self._service

    async def exchange(
        self, wish: Wish, call: str, scope: Scope, first: Message
    ) -> AsyncIterator[Output]:
        """Runs one ASGI call. The first output is empty, and says that it was taken."""
        inbox = self._inboxes[call] = asyncio.Queue[Message](1)
        inbox.put_nowait(first)
        outbox: list[Message] = []
        has_news = asyncio.Event()

        async def send(message: Message) -> None:
            outbox.append(message)
            has_news.set()

        async def run() -> None:
            try:
                await self._app_for(scope)(scope, inbox.get, send)
            except Exception:  # the app has sent its 500
                log.exception("a request failed")
            finally:
                has_news.set()

        running = asyncio.create_task(run())
        try:
            yield Output(self._name, [])
            while outbox or not running.done():
                await has_news.wait()
                has_news.clear()
                # All that has gathered goes at once, so that Ray's cost is not paid per token.
                messages, outbox = outbox, []
                if messages:
                    yield Output(self._name, messages)
        finally:  # also when Ray cancels this, because the caller has left
            running.cancel()
            del self._inboxes[call]

    async def deliver(self, wish: Wish, call: str, message: Message) -> bool:
        """A WebSocket's next message. It waits for room, which holds the sender back."""
        if inbox := self._inboxes.get(call):
            await inbox.put(message)
        return bool(inbox)

    async def fetch(self, wish: Wish, scope: Scope) -> Output:
        """The whole reply to a GET, for a call that goes to all replicas."""
        outputs = self.exchange(wish, secrets.token_hex(16), scope, {"type": "http.request"})
        return Output(self._name, [each async for output in outputs for each in output.messages])

    async def describe(self, wish: Wish) -> Json:
        running, waiting = self._service.engine.load if self._service else (0, 0)
        place = {"host": socket.gethostname(), "pid": os.getpid()}
        return {"id": self._name, **place, "running": running, "waiting": waiting}

    async def check_health(self) -> None:
        if self._service and not self._service.engine.is_open:
            raise UnavailableError("the engine has stopped")

    def _app_for(self, scope: Scope) -> ASGIApp:
        """A call for a replica that is gone must not change this one."""
        if Headers(scope=scope).get(REPLICA_HEADER, "") in ("", self._name):
            return self._app
        problem = f"{REPLICA_HEADER}: there is no such replica; see /replicas"
        return error_response(HttpError(404, problem))

    def __del__(self) -> None:
        """Ray calls this once the replica has drained. It saves the cache."""
        self._running.close()
