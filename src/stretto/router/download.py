"""A download's process, as the router sees it. `cli/download.py` is its program.

It reports objects in JSON: its progress, and at last whether it has converted a checkpoint. Any
other line is why it has failed.
"""

import asyncio
import json
from collections.abc import Callable
from pathlib import Path

from stretto.api.wire import Json
from stretto.router.process import Process
from stretto.weights.fetched import Fetched


class Download(Process):
    def __init__(self, name: str, settings: object, on_progress: Callable[[], None]) -> None:
        self.repository = name.partition(":")[0]
        self.progress: Json = {}  # by file, and `converting`; replaced, never changed
        self.has_begun = asyncio.Event()  # the Hub has the model
        self.is_whole = self._is_converted = self.is_cancelled = False
        self._on_progress, self._cause = on_progress, ""
        super().__init__("stretto.cli.download", name, settings)

    def cancel(self) -> None:
        self.is_cancelled = not self.is_whole
        self.stop()

    @property
    def problem(self) -> str:
        """Once it has ended."""
        if self.is_cancelled:
            return "the download was cancelled"
        return "" if self.is_whole else self._cause or f"the download {self.fate}"

    def tidy(self, fetched: Fetched) -> set[Path]:
        """Once it has ended, and off the event loop. Gives what a failure leaves for a next try."""
        if (self.exit_code or 0) < 0:
            fetched.sweep(self._process.pid)
        if self.is_cancelled:
            fetched.undo(self.progress)
        elif not self.is_whole:
            return fetched.files(self.progress)
        elif self._is_converted:  # a checkpoint is the larger, and no route could delete it later
            fetched.remove_checkpoint(self.progress)
        return set()

    def _hear(self, report: str) -> None:
        if not report.startswith("{"):
            self._cause = report
        elif "progress" in (news := json.loads(report)):
            self.progress = self.progress | news["progress"]
            self.has_begun.set()
            self._on_progress()
        else:
            self.is_whole, self._is_converted = True, news["is_converted"]
