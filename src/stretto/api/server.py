"""The HTTP server's thread. The main thread stays free to load the model and to take signals."""

import socket
import threading
from typing import Self

import uvicorn

from stretto.api.app import create_app
from stretto.api.guard import Access
from stretto.chat.service import Service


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
            timeout_keep_alive=600,  # longer than clients keep theirs, or a reuse could be reset
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name="stretto-http", daemon=True
        )

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def offer(self, service: Service) -> None:
        self._app.state.service = service

    def wait(self) -> None:
        self._thread.join()

    def __exit__(self, *exception: object) -> None:
        self._server.should_exit = True
        self._thread.join()
