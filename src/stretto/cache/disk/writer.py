"""The thread that changes the disk tier, behind the step loop."""

import logging
import queue
import shutil
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from stretto.cache.disk.files import key_of, room_for
from stretto.cache.disk.index import DiskError, Entry, Index
from stretto.cache.pieces import Part, Piece, contents
from stretto.cache.tree import Held, Tokens
from stretto.core.batch import PAGE_TOKENS, Stores

log = logging.getLogger(__name__)

_DEFAULT_BUDGET = 10_240 * 2**20
_DEFAULT_SHARE = 0.1  # of the free space
# Steps use every core, and all of them wait for the one that this thread takes.
_SHARE_OF_BUSY_TIME = 0.01
_LONGEST_PAUSE = 60  # seconds


class Labels(NamedTuple):
    """What `stretto cache` shows."""

    model: str
    text: Callable[[Tokens], str]


class Writer:
    """Any thread may call it. Nothing that goes wrong here is more than a later miss."""

    def __init__(
        self, index: Index, stores: Stores, budget: int | None, labels: Labels, most_behind: int
    ) -> None:
        """With more than `most_behind` pieces to write, it no longer gives way to steps."""
        self.on_caught_up: Callable[[], object] = lambda: None
        self._index, self._stores, self._labels = index, stores, labels
        self._given_budget, self._budget, self._most_behind = budget, -1, most_behind
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._pending: OrderedDict[Held, Entry] = OrderedDict()
        self._gives_way, self._resumes_at, self._complaints = False, 0.0, set[str]()
        self._thread = threading.Thread(target=self._serve, name="stretto-disk", daemon=True)
        self._tasks.put(self._fit_budget)
        self._thread.start()

    def keep(self, root: Callable[[], bytes], pieces: dict[Piece, Held]) -> None:
        for held in pieces.values():
            held.unsaved = True
        self._tasks.put(partial(self._plan, root, pieces, time.time_ns()))

    def change(self, action: Callable[[Index], object], *, scrub: bool = False) -> Future[None]:
        """Runs the action in one transaction. The future is done even if that fails."""
        done: Future[None] = Future()

        def task() -> None:
            try:
                with self._index.writing():
                    action(self._index)
                if scrub:
                    self._index.scrub()
            finally:
                done.set_result(None)

        self._tasks.put(task)
        return done

    def give_way(self, gives_way: bool) -> None:
        if gives_way != self._gives_way:
            self._gives_way = gives_way
            if not gives_way:
                self._tasks.put(lambda: None)  # ends its pause

    def close(self) -> None:
        """Writes all that is left."""
        self._tasks.put(None)
        self._thread.join()

    def _serve(self) -> None:
        while task := self._next_task():
            self._attempt(task)
            if not self._pending and self._tasks.empty():
                self.on_caught_up()
        while self._pending:
            self._attempt(self._write_next)
        self._index.close()

    def _next_task(self) -> Callable[[], None] | None:
        if not self._pending:
            return self._tasks.get()
        waits = self._gives_way and len(self._pending) <= self._most_behind
        pause = max(self._resumes_at - time.monotonic(), 0) if waits else 0
        try:
            return self._tasks.get(timeout=pause)
        except queue.Empty:
            return self._write_next

    def _attempt(self, task: Callable[[], None]) -> None:
        try:
            task()
        except Exception as error:
            complaint = getattr(error, "strerror", None) or str(error)
            if complaint not in self._complaints:
                trace = None if isinstance(error, DiskError | OSError) else error
                folder = self._index.folder
                log.warning("cannot keep prompts in %s: %s", folder, complaint, exc_info=trace)
            self._complaints.add(complaint)
            while self._pending:
                self._pending.popitem()[0].unsaved = False

    def _fit_budget(self) -> None:
        with self._index.writing():
            if (budget := self._given_budget) is None:
                free = shutil.disk_usage(self._index.folder).free + self._index.size
                budget = min(_DEFAULT_BUDGET, int(free * _DEFAULT_SHARE))
            self._index.shrink(budget, time.time_ns())
            self._budget = budget

    def _plan(self, root: Callable[[], bytes], pieces: dict[Piece, Held], now: int) -> None:
        """Queues the pieces that the disk lacks, and marks the others as used."""
        try:
            parents = [root()]
            with self._index.writing():
                for piece, held in pieces.items():
                    key = key_of(parents[piece.page], piece.part, piece.tokens)
                    if piece.part == Part.PAGE and len(piece.tokens) == PAGE_TOKENS:
                        parents.append(key)
                    entry = Entry(key, parents[piece.page], piece, now - piece.end)
                    if not self._index.touch(entry):
                        self._pending[held] = entry
        finally:
            for held in pieces.values():
                held.unsaved = held in self._pending

    def _write_next(self) -> None:
        held, entry = self._pending.popitem(last=False)
        start = time.monotonic()
        try:
            if not held.gone:
                self._write(held, entry)
        finally:
            held.unsaved = False
        spent = time.monotonic() - start
        self._resumes_at = start + min(spent / _SHARE_OF_BUSY_TIME, _LONGEST_PAUSE)

    def _write(self, held: Held, entry: Entry) -> None:
        if self._budget < 0:
            self._fit_budget()
        index, (part, _, tokens) = self._index, entry.piece
        content = contents(self._stores, part, held.number)
        size = room_for(len(content))
        text = self._labels.text(tokens) if part == Part.PAGE else ""
        with index.writing():
            if index.touch(entry):
                return
            if not index.reserve(entry, size, self._budget, self._labels.model, text):
                return
        is_written = False
        try:
            is_written = index.files.write(entry.key, content, lambda: not held.gone)
        finally:
            if not is_written:
                with suppress(OSError):  # first, as a full disk has no room for a transaction
                    index.files.remove(entry.key)
            with index.writing():
                if is_written:
                    index.finish(entry)
                else:
                    index.remove([entry.key])
