"""The HTTP server's thread. The main thread stays free to load the model and to take signals."""

import asyncio
import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Self, cast

import uvicorn
from starlette.applications import Starlette
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stretto.api.app import create_app
from stretto.api.guard import Access
from stretto.api.site import Site
from stretto.chat.service import Service
from stretto.speaking.voice import Voices

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 2  # for the last bytes to reach slow callers
_LARGEST_MESSAGE = 16 * 2**20


def _websocket(**connection: Any) -> asyncio.Protocol:
    from stretto.api.websocket import Connection  # most servers never see one

    return Connection(**connection)


class _Connection(HttpToolsProtocol):
    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        # After a reset, uvicorn's keep-alive timer would hold the last request until it expires.
        if timer := self.timeout_keep_alive_task:
            timer.cancel()


class _QuietServer(uvicorn.Server):
    """Sleeps until it is told to stop, where uvicorn's own wakes ten times a second to look."""

    def __init__(self, config: uvicorn.Config, tls: ssl.SSLContext | None) -> None:
        super().__init__(config)
        self.stop: Future[None] = Future()
        self.loop: Future[asyncio.AbstractEventLoop] = Future()
        self._tls = tls

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self.loop.set_result(asyncio.get_running_loop())
        self.config.ssl = self._tls
        await super().startup(sockets)

    async def main_loop(self) -> None:
        await asyncio.wrap_future(self.stop)


class HttpServer:
    def __init__(
        self,
        listeners: list[socket.socket],
        access: Access,
        site: Site,
        tls: ssl.SSLContext | None,
        app_for: Callable[[Access], ASGIApp] = create_app,
    ) -> None:
        self._app = app_for(access)
        config = uvicorn.Config(
            site.around(self._app, access),
            http=_Connection,
            loop="asyncio",
            ws=cast(Any, _websocket),
            ws_max_size=_LARGEST_MESSAGE,
            ws_per_message_deflate=False,  # audio hardly shrinks, and inflating has no bound
            ws_ping_timeout=None,  # the pong of a sender that is held back waits with its audio
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=600,  # longer than clients keep theirs, or a reuse could be reset
        )
        self._server, self._listeners = _QuietServer(config, tls), listeners
        # Not Thread.join: once a signal has interrupted that, it no longer waits.
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, name="stretto-http", daemon=True).start()
        return self

    def offer(self, service: Service | None, voices: Voices | None = None) -> None:
        assert isinstance(self._app, Starlette)
        self._app.state.service, self._app.state.voices = service, voices

    def carry_out(self, work: Coroutine[Any, Any, None]) -> None:
        """On the event loop, while the calling thread waits."""
        asyncio.run_coroutine_threadsafe(work, self._server.loop.result()).result()

    def wait(self) -> None:
        self._ended.wait()

    def drain(self, seconds: float) -> None:
        """Stop accepting, and wait for the open requests. Idle connections hold nothing up."""
        requests, deadline = self._server.server_state.tasks, time.monotonic() + seconds
        self._stop_accepting()
        if requests:
            log.info("finishing open requests for up to %d s; a second signal ends them", seconds)
        while not self._ended.wait(0.1) and requests and time.monotonic() < deadline:
            pass

    def __exit__(self, *exception: object) -> None:
        self._stop_accepting()
        self._ended.wait(_FLUSH_SECONDS)

    def _stop_accepting(self) -> None:
        if not self._server.stop.done():
            self._server.stop.set_result(None)

    def _run(self) -> None:
        try:
            self._server.run(self._listeners)
        finally:
            self._ended.set()
