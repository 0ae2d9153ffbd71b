"""What changes the list of models: reading it again, downloads and deletions."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from stretto.api.exchange import off_loop, until_first_ends
from stretto.api.wire import HttpError, Json
from stretto.core.errors import ModelError, RequestError, StrettoError, UnavailableError, as_failure
from stretto.router.download import Download
from stretto.router.fleet import Fleet
from stretto.router.model import Entry, Model
from stretto.weights.fetched import Fetched
from stretto.weights.inventory import Cached
from stretto.weights.locate import repository_and_quant
from stretto.weights.removal import remove_model

log = logging.getLogger(__name__)

_MOST_DOWNLOADS = 4
_MOST_OUTCOMES = 64  # for a watcher that is slow to read
_LONGEST_NAME = 200


class Library:
    """Only the event loop changes it."""

    def __init__(
        self,
        fleet: Fleet,
        scan: Callable[[], Sequence[Entry]],
        download_settings: Callable[[str], object],
    ) -> None:
        self.fleet, self._scan, self._download_settings = fleet, scan, download_settings
        self.downloads: dict[str, Download] = {}
        self.outcomes: deque[tuple[Download, str]] = deque(maxlen=_MOST_OUTCOMES)  # with problems
        self._endings: dict[Download, asyncio.Task[str]] = {}
        self._leftovers: dict[str, set[Path]] = {}  # of downloads that have failed
        self._doomed: set[Cached] = set()  # off the list, and soon off the disk
        self._scanning = asyncio.Lock()  # or a slow scan would bring back what has been deleted

    def states(self) -> dict[str, Json]:
        states = {name: self.fleet.state(model) for name, model in self.fleet.models.items()}
        awaited = (name for name in self.downloads if name not in states or not self._runs(name))
        return states | {name: {"value": "downloading"} for name in awaited}

    def find(self, name: object) -> Model:
        if isinstance(name, str) and name in self.downloads and not self._runs(name):
            raise UnavailableError(f"{name!r} is still downloading; see GET /models/sse")
        return self.fleet.find(name)

    async def reload(self) -> None:
        async with self._scanning:
            entries = await off_loop(self._scan)
            self.fleet.update([entry for entry in entries if self._is_ready(entry)])

    async def download(self, name: object) -> None:
        """Returns once the Hub is known to have it. To ask for it again does no harm."""
        if not isinstance(name, str) or len(name) > _LONGEST_NAME:
            raise RequestError("model", "name a repository, as OWNER/NAME or OWNER/NAME:QUANT")
        try:
            repository = repository_and_quant(name)[0]
        except ModelError as error:
            raise RequestError("model", str(error)) from None
        settings = await off_loop(partial(self._download_settings, name))
        fetched = await off_loop(partial(Fetched, repository, self._leftovers.get(name, ())))
        download = self.downloads.get(name) or self._start(name, settings, fetched)
        ending = self._endings[download]
        await until_first_ends(download.has_begun.wait(), asyncio.wait([ending]))
        if not download.has_begun.is_set() and (problem := ending.result()):
            raise RequestError("model", problem)

    async def cancel(self, name: object) -> bool:
        """Whether there was such a download. What it had fetched is gone on return."""
        for download in self.downloads.values():
            if isinstance(name, str) and name.lower() == download.name.lower():
                download.cancel()
                await asyncio.wait([self._endings[download]])
                return True
        return False

    async def delete(self, name: str) -> None:
        """A name that merely fits a model is not enough: a repeated call would take the next."""
        if await self.cancel(name):
            return
        if name not in self.fleet.models and (leftovers := self._leftovers.pop(name, None)):
            await off_loop(lambda: Fetched(name.partition(":")[0], leftovers).undo())
            return
        entry = (model := self.fleet.find(name)).entry
        if name not in (entry.name, *entry.aliases):
            raise RequestError("model", f"to delete {entry.name!r}, give that name in full")
        if not entry.cached:
            problem = "is from --models-dir or a preset; only a cached model can be deleted"
            raise RequestError("model", f"{name!r} {problem}")
        await self._remove(model, entry.cached)

    def close(self) -> None:
        """On the main thread. Files that are whole stay, for the next try."""
        for download in (running := list(self.downloads.values())):
            download.stop()
        for download in running:
            download.join()

    def _runs(self, name: str) -> bool:
        """Such a model goes on serving while it is asked for again."""
        with suppress(RequestError):
            return self.fleet.status(self.fleet.find(name)) != "unloaded"
        return False

    def _is_ready(self, entry: Entry) -> bool:
        """What has just come from a repository may still lack its projector."""
        busy = {each.repository for each in self.downloads.values() if each.exit_code is None}
        is_coming = entry.cached and entry.cached.repository in busy
        return entry.cached not in self._doomed and (
            entry.name in self.fleet.models or not is_coming
        )

    async def _remove(self, model: Model, cached: Cached) -> None:
        self._doomed.add(cached)
        self.fleet.update([each.entry for each in self.fleet.models.values() if each is not model])
        if stay := self.fleet.unload(model):
            await asyncio.wait([stay])
        async with self._scanning:
            try:
                await off_loop(partial(remove_model, cached))
            except ModelError:
                others = [each.entry for each in self.fleet.models.values()]
                self.fleet.update([*others, model.entry])
                raise
            finally:
                self._doomed.remove(cached)
        log.info("%s is deleted", model.entry.name)

    def _start(self, name: str, settings: object, fetched: Fetched) -> Download:
        if name in self.fleet.models and not self.fleet.models[name].entry.cached:
            raise HttpError(409, f"{name!r} is the name of a model from a preset")
        # One might remove files that the other counts on.
        busy = [each.repository for each in self.downloads.values()]
        if fetched.repository in busy + [each.repository for each in self._doomed]:
            problem = f"a model of {fetched.repository} is being downloaded or deleted"
            raise HttpError(409, f"{problem}; try again when that has ended")
        if len(self.downloads) >= _MOST_DOWNLOADS:
            raise HttpError(429, f"{_MOST_DOWNLOADS} downloads are running; wait for one to end")
        try:
            download = Download(name, settings, self.fleet.tell_watchers)
        except OSError as error:
            raise StrettoError(f"the download cannot be started: {error}") from None
        self.downloads[name] = download
        self._endings[download] = asyncio.create_task(self._end(download, fetched))
        self._leftovers.pop(name, None)
        self.fleet.tell_watchers()
        return download

    async def _end(self, download: Download, fetched: Fetched) -> str:
        """Gives its problem. The list has the model before anyone hears that it has come."""
        await download.ended()
        problem = download.problem
        try:
            if leftovers := await off_loop(partial(download.tidy, fetched)):
                self._leftovers[download.name] = leftovers
            if download.has_begun.is_set() or download.is_whole:
                await self.reload()
        except Exception as error:
            problem = problem or f"it was fetched, but {as_failure(error)}"
        log.info("%s: %s", download.name, problem or "downloaded")
        del self.downloads[download.name], self._endings[download]
        self.outcomes.append((download, problem))
        self.fleet.tell_watchers()
        return problem
