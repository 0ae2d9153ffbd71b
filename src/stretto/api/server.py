"""The HTTP server's thread. The main thread stays free to load the model and to take signals."""

import asyncio
import socket
import threading
from concurrent.futures import Future
from typing import Self

import uvicorn

from stretto.api.app import create_app
from stretto.api.guard import Access
from stretto.chat.service import Service


class _QuietServer(uvicorn.Server):
    """Sleeps until it is told to stop, where uvicorn's own wakes ten times a second to look."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stop: Future[None] = Future()

    async def main_loop(self) -> None:
        await asyncio.wrap_future(self.stop)


class HttpServer:
    def __init__(self, listener: socket.socket, access: Access) -> None:
        self._app = create_app(access)
        config = uvicorn.Config(
            self._app,
            http="httptools",
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=600,  # longer than clients keep theirs, or a reuse could be reset
            timeout_graceful_shutdown=2,
        )
        self._server, self._listener = _QuietServer(config), listener
        # Not Thread.join: once a signal has interrupted that, it no longer waits.
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, name="stretto-http", daemon=True).start()
        return self

    def offer(self, service: Service) -> None:
        self._app.state.service = service

    def wait(self) -> None:
        self._ended.wait()

    def __exit__(self, *exception: object) -> None:
        self._server.stop.set_result(None)
        self.wait()

    def _run(self) -> None:
        try:
            self._server.run([self._listener])
        finally:
            self._ended.set()
