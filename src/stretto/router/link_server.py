"""A model's end of its links. In a child process, it takes the place of the HTTP server."""

import asyncio
import logging
import socket
import threading
import time
from typing import Self

from starlette.types import Message, Scope

from stretto.api.app import create_app
from stretto.api.call import Memory
from stretto.api.wire import HttpError
from stretto.chat.service import Service
from stretto.router.link import END, STALLED, Link
from stretto.speaking.voice import Voices

log = logging.getLogger(__name__)

_BACKLOG = 4096
_FLUSH_SECONDS = 2  # for the last errors to reach the router


class LinkServer:
    def __init__(self, listener: socket.socket, memory: Memory) -> None:
        self._listener, self._app = listener, create_app(None, memory)
        self._links: set[Link] = set()
        self._listening, self._is_closed = threading.Event(), False

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, name="stretto-links", daemon=True).start()
        self._listening.wait()  # or a small model could be ready first, and its router be refused
        return self

    def offer(self, service: Service | None, voices: Voices | None) -> None:
        self._app.state.service, self._app.state.voices = service, voices

    def drain(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._links and time.monotonic() < deadline:
            time.sleep(0.02)

    def __exit__(self, *exception: object) -> None:
        self._is_closed = True
        self.drain(_FLUSH_SECONDS)

    def _run(self) -> None:
        async def accept() -> None:
            server = await asyncio.start_unix_server(
                self._serve, sock=self._listener, backlog=_BACKLOG
            )
            self._listening.set()
            await server.serve_forever()

        asyncio.run(accept())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._links.add(link := Link(reader, writer))
        try:
            if self._is_closed:
                return
            if scope := await link.read():
                await self._answer(scope, link)
                await link.write({"type": END})
            # To close before the router does would break its writing, and so lose the reply.
            while await link.read():
                pass
        finally:
            link.close()
            self._links.remove(link)

    async def _answer(self, scope: Scope, link: Link) -> None:
        async def receive() -> Message:
            message = await link.read() or {"type": f"{scope['type']}.disconnect", "code": 1006}
            if message["type"] == STALLED:
                raise HttpError(408, message["cause"])
            return message

        async def send(message: Message) -> None:
            if not await link.write(message) and scope["type"] == "websocket":
                raise ConnectionResetError  # as uvicorn does

        try:
            await self._app(scope, receive, send)
        except Exception:  # the caller has had a 500
            log.exception("a request failed")
