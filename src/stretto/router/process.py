"""A program that works for the router. `cli/worker.py` is its other side.

It reads its settings from its standard input, and ends when that closes, so it never outlives the
router. It reports in lines, on a pipe of its own.
"""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress

from stretto.api.exchange import hand_over
from stretto.router.link import SAVING_SECONDS


class Process(ABC):
    def __init__(self, module: str, name: str, settings: object, *descriptors: int) -> None:
        self.name, self._loop = name, asyncio.get_running_loop()
        self._killer = threading.Timer(SAVING_SECONDS, lambda: self._process.kill())
        self._killer.daemon = True
        self._stopping = threading.Lock()  # taken once, and never released
        self._ended = asyncio.Event()
        with ExitStack() as on_failure, ExitStack() as handed_over:
            reading, writing = os.pipe()
            handed_over.callback(os.close, writing)
            self._reports = on_failure.enter_context(os.fdopen(reading, errors="replace"))
            passed = [writing, *descriptors]
            self._process = subprocess.Popen(
                # -P: nothing is imported from the working folder.
                [sys.executable, "-P", "-m", module, name, *map(str, passed)],
                stdin=subprocess.PIPE,
                pass_fds=passed,
                start_new_session=True,  # Ctrl-C is for the router
            )
            on_failure.pop_all()
        # Not asyncio's subprocesses: the event loop ends before the children do.
        self._watcher = threading.Thread(target=self._watch, args=[settings], daemon=True)
        self._watcher.start()

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    @property
    def fate(self) -> str:
        if (code := self._process.returncode) == -signal.SIGKILL:
            return "was killed, perhaps for lack of memory"
        if code < 0:
            return f"crashed ({signal.strsignal(-code)})"
        return f"ended with status {code}" if code else "was stopped"

    async def ended(self) -> None:
        await self._ended.wait()

    def stop(self) -> None:
        """It breaks off its work, and tidies up. Any thread may call it."""
        assert self._process.stdin
        if self._stopping.acquire(blocking=False):
            self._killer.start()
            with suppress(OSError):
                self._process.stdin.close()

    def join(self) -> None:
        self._watcher.join()

    @abstractmethod
    def _hear(self, report: str) -> None:
        """On the event loop."""

    def _watch(self, settings: object) -> None:
        process = self._process
        assert process.stdin
        with suppress(OSError, ValueError):  # it has died, or been stopped, already
            process.stdin.write(pickle.dumps(settings))
            process.stdin.flush()
        with self._reports:
            for line in self._reports:
                if line.endswith("\n"):  # or else it died in the middle
                    hand_over(self._loop, self._hear, line.strip())
        process.wait()
        self._killer.cancel()
        self.stop()  # closes the pipe
        self._after_end()

    def _after_end(self) -> None:
        """On the watching thread, as there may be no event loop any more."""
        hand_over(self._loop, self._ended.set)
