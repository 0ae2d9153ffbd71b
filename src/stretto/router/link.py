"""One call between the router and a model: its ASGI scope, then messages in both directions.

So HTTP is spoken once, at the router, and a request and a WebSocket take the same way.
"""

import asyncio
import pickle
from collections.abc import Mapping
from typing import Any

from starlette.types import Message

END = "link.end"  # the model's last message; without it, the model has died
STALLED = "link.stalled"  # the caller has passed --timeout

SAVING_SECONDS = 60  # for a model that is stopped to write its cache, after which it is killed

_LENGTH_BYTES = 8


class Link:
    """Both ends are this program, and the socket's folder is private. So pickles are safe."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._reading = asyncio.Lock()
        self._length = 0  # of the next message, so that a read can be cancelled halfway

    async def read(self) -> Message | None:
        """None once the other end has closed."""
        async with self._reading:
            try:
                if not self._length:
                    self._length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
                data = await self._reader.readexactly(self._length)
            except (asyncio.IncompleteReadError, OSError):
                return None
            self._length = 0
        message: Message = pickle.loads(data)
        return message

    async def write(self, message: Mapping[str, Any]) -> bool:
        """Waits while the other end is behind, and tells whether that is still there."""
        if self._writer.is_closing():
            return False
        data = pickle.dumps(message)
        self._writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)
        try:
            await self._writer.drain()
        except OSError:
            return False
        return True

    def close(self) -> None:
        self._writer.transport.abort()
