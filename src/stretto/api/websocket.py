"""Uvicorn's WebSocket connection, with a gentler shutdown and no patience for a deaf peer."""

from typing import Any, cast

from uvicorn.protocols.websockets.wsproto_impl import WSProtocol
from wsproto.events import Ping

from stretto.api.site import SHUTDOWN

_FLUSH_SECONDS = 10


class Connection(WSProtocol):
    def data_received(self, data: bytes) -> None:
        try:
            super().data_received(data)
        except UnicodeError:  # wsproto takes a handshake's host and subprotocols for ASCII
            self.transport.write(b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n")
            self.transport.close()

    def shutdown(self) -> None:
        """Uvicorn would close at once, and lose the text that is under way."""
        if self.close_sent:
            super().shutdown()
        else:
            self.queue.put_nowait(cast(Any, {"type": SHUTDOWN}))

    def handle_ping(self, event: Ping) -> None:
        if self.writable.is_set():  # or pongs that nobody reads would pile up
            super().handle_ping(event)

    async def run_asgi(self) -> None:
        await super().run_asgi()
        self.loop.call_later(_FLUSH_SECONDS, self._drop)

    def _drop(self) -> None:
        """Closing waits until all that was written has been read, which may be never."""
        if self in self.connections:
            self.transport.abort()
