"""A model's process, as the router sees it. `cli/child.py` is its program.

It reports one line: an empty one once it serves, or why it cannot.
"""

import asyncio
import shutil
import socket
import tempfile
from pathlib import Path

from stretto.api.exchange import until_first_ends
from stretto.core.errors import StrettoError
from stretto.router.link import Link
from stretto.router.process import Process
from stretto.router.shelf import Shelf


class Child(Process):
    def __init__(self, name: str, settings: object, shelf: Shelf) -> None:
        self._refusal, self._serves, self._shelf = "", asyncio.Event(), shelf
        self._socket = Path(tempfile.mkdtemp(prefix="stretto-")) / "model"  # for this user alone
        try:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(self._socket))
                lent = listener.fileno(), shelf.descriptor
                super().__init__("stretto.cli.child", name, settings, *lent)
        except OSError:
            self._remove_socket()
            raise

    async def loaded(self) -> None:
        await until_first_ends(self._serves.wait(), self.ended())
        if self._ended.is_set():
            raise await self.failure()

    async def failure(self) -> StrettoError:
        """Why it no longer answers."""
        self.stop()
        await self.ended()
        if self._refusal:
            return StrettoError(f"the model {self.name!r} cannot be loaded: {self._refusal}")
        return StrettoError(f"the model {self.name!r} {self.fate}; the next request loads it again")

    async def connect(self) -> Link:
        return Link(*await asyncio.open_unix_connection(self._socket))

    def expect_stop(self) -> None:
        """It finishes its requests, and hurries to save its cache. Any thread may call it."""
        self._process.terminate()

    def _hear(self, report: str) -> None:
        if not report:
            self._serves.set()
        elif not self._serves.is_set():
            self._refusal = report

    def _after_end(self) -> None:
        self._remove_socket()
        self._shelf.review()
        del self._shelf  # or its file would last until the cycle collector frees this
        super()._after_end()

    def _remove_socket(self) -> None:
        shutil.rmtree(self._socket.parent, ignore_errors=True)
