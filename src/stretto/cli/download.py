"""The program that fetches a model for the router. `router/download.py` is its other side."""

import json
import logging
import sys
import threading
import time
from contextlib import ExitStack

from stretto.cli.flags.parser import Given
from stretto.cli.loading import model_path, remote_of
from stretto.cli.worker import Report, work
from stretto.core import progress
from stretto.core.errors import ModelError
from stretto.weights.conversions import is_converted
from stretto.weights.hub import UnreachableError
from stretto.weights.locate_projector import fetch_projector
from stretto.weights.locate_voice import is_piper_voice

log = logging.getLogger(__name__)

_REPORT_SECONDS = 0.2


def _fetch(given: Given, report: Report, running: ExitStack) -> None:
    """All that `-hf` would, since a model from the caches is loaded offline."""
    progress.watcher.set(_Reporter(report))
    model = model_path(given)
    if given.get("uses_projector", True) and not is_piper_voice(model):
        try:
            fetch_projector(given["hf_repo"], model, remote_of(given))
        except ModelError as error:
            may_pass = isinstance(error, UnreachableError) or isinstance(error.__context__, OSError)
            if may_pass or not is_converted(model):
                raise
            log.warning("this model will read only text: %s", error)
    report(json.dumps({"is_converted": is_converted(model)}))


class _Reporter:
    """Any thread may call it, and several bars may count the same file."""

    def __init__(self, report: Report) -> None:
        self._report, self._lock = report, threading.Lock()
        self._told: dict[tuple[str, int], int] = {}
        self._due = 0.0

    def __call__(self, part: str, done: int, total: int) -> None:
        with self._lock:
            is_news = done > self._told.get((part, total), -1)
            if is_news and (done in (0, total) or time.monotonic() >= self._due):
                self._told[part, total], self._due = done, time.monotonic() + _REPORT_SECONDS
                self._report(json.dumps({"progress": {part: {"done": done, "total": total}}}))


if __name__ == "__main__":
    sys.exit(work(sys.argv[1], sys.argv[2], _fetch))
