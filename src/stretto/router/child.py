"""A model's process, as the router sees it.

It reads its settings from its standard input, and ends when that closes, so it never outlives the
router. It writes one line to a pipe of its own: an empty one once it serves, or why it cannot.
"""

import asyncio
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from stretto.api.exchange import hand_over
from stretto.core.errors import StrettoError
from stretto.router.link import SAVING_SECONDS, Link

_PROGRAM = sys.executable, "-P", "-m", "stretto.cli.child"  # -P: nothing from the working folder


class Child:
    def __init__(self, name: str, settings: object) -> None:
        self.name, self._loop = name, asyncio.get_running_loop()
        self._killer = threading.Timer(SAVING_SECONDS, lambda: self._process.kill())
        self._killer.daemon = True
        self._stopping = threading.Lock()  # taken once, and never released
        self._refusal = ""
        self._reported, self._ended = asyncio.Event(), asyncio.Event()
        self._socket = Path(tempfile.mkdtemp(prefix="stretto-")) / "model"  # for this user alone
        with ExitStack() as on_failure, ExitStack() as handed_over:
            on_failure.callback(self._remove_socket)
            listener = handed_over.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(self._socket))
            reading, writing = os.pipe()
            handed_over.callback(os.close, writing)
            self._report = on_failure.enter_context(os.fdopen(reading, "rb"))
            self._process = subprocess.Popen(
                [*_PROGRAM, name, str(listener.fileno()), str(writing)],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno(), writing],
                start_new_session=True,  # Ctrl-C is for the router
            )
            on_failure.pop_all()
        # Not asyncio's subprocesses: the event loop ends before the children do.
        self._watcher = threading.Thread(target=self._watch, args=[settings], daemon=True)
        self._watcher.start()

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    async def loaded(self) -> None:
        await self._reported.wait()
        if self._ended.is_set():
            raise await self.failure()

    async def ended(self) -> None:
        await self._ended.wait()

    async def failure(self) -> StrettoError:
        """Why it no longer answers."""
        self.stop()
        await self.ended()
        if self._refusal:
            return StrettoError(f"the model {self.name!r} cannot be loaded: {self._refusal}")
        return StrettoError(
            f"the model {self.name!r} {_fate(self._process.returncode)}; "
            "the next request loads it again"
        )

    async def connect(self) -> Link:
        return Link(*await asyncio.open_unix_connection(self._socket))

    def expect_stop(self) -> None:
        """It finishes its requests, and hurries to save its cache. Any thread may call it."""
        self._process.terminate()

    def stop(self) -> None:
        """It ends its requests with an error, and saves its cache. Any thread may call it."""
        assert self._process.stdin
        if self._stopping.acquire(blocking=False):
            self._killer.start()
            with suppress(OSError):
                self._process.stdin.close()

    def join(self) -> None:
        self._watcher.join()

    def _watch(self, settings: object) -> None:
        process = self._process
        assert process.stdin
        with suppress(OSError, ValueError):  # it has died, or been stopped, already
            process.stdin.write(pickle.dumps(settings))
            process.stdin.flush()
        with self._report:
            line = self._report.readline()
        self._refusal = line.decode(errors="replace").strip()
        if line == b"\n":
            hand_over(self._loop, self._reported.set)
        process.wait()
        self._killer.cancel()
        self.stop()  # closes the pipe
        self._remove_socket()
        hand_over(self._loop, self._ended.set)
        hand_over(self._loop, self._reported.set)

    def _remove_socket(self) -> None:
        shutil.rmtree(self._socket.parent, ignore_errors=True)


def _fate(code: int) -> str:
    if code == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory"
    if code < 0:
        return f"crashed ({signal.strsignal(-code)})"
    return f"ended with status {code}" if code else "was stopped"
