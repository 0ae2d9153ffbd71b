"""One of the router's models, and its life from loading to unloading."""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from stretto.api.responses.store import Key
from stretto.api.wire import Json, encode_json
from stretto.core.errors import StrettoError
from stretto.router.child import Child
from stretto.router.relay import Reply, ask
from stretto.router.shelf import Shelf
from stretto.weights.inventory import Cached

log = logging.getLogger(__name__)

Status = Literal["unloaded", "loading", "loaded", "sleeping"]

_SAID_IN_SLEEP = "/props", "/metrics", "/status"


@dataclass(frozen=True)
class Entry:
    """What the list says of a model."""

    name: str
    settings: object  # for its process
    aliases: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    cached: Cached | None = None  # only such a one can be deleted
    idle_seconds: int = -1  # after which it sleeps, if that is above 0
    stop_seconds: int = 10  # for its requests to finish, when it is told to unload
    loads_at_start: bool = False


@dataclass(eq=False)
class Visit:
    """A call that uses a model, or waits to. One that only looks does not keep it awake."""

    model: "Model"
    kind: Literal["look", "work", "session"]
    admission: asyncio.Future[Child] = field(default_factory=asyncio.Future)


class Model:
    """Only the event loop changes it."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.status: Status = "unloaded"
        self.child: Child | None = None  # from its start until it has ended
        self.visits: set[Visit] = set()  # those that were admitted
        self.last_used = 0.0
        self.failure: StrettoError | None = None
        self.exit_code: int | None = None
        self.listing: Json = {}  # its own /models, from its latest stay
        self.said_in_sleep: dict[str, Reply] = {}  # by path
        self._shelf: Shelf | None = None  # while it has a process or responses, as files are few
        self._changed = asyncio.Event()

    @property
    def is_leaving(self) -> bool:
        return bool(self.child) and self.status in ("unloaded", "sleeping")

    def start(self) -> None:
        name = self.entry.name
        try:
            self._shelf = self._shelf or Shelf()
            self.child = Child(name, self.entry.settings, self._shelf)
        except OSError as error:
            self.failure = StrettoError(f"the model {name!r} cannot be started: {error}")
            self.exit_code = None
            raise self.failure from None
        self.status, self.failure = "loading", None

    async def stay(self, on_loaded: Callable[[], None]) -> None:
        """Until the process that was started has ended."""
        child = self.child
        assert child
        keeping = asyncio.create_task(self._keep(child, on_loaded))
        await child.ended()
        keeping.cancel()
        if not self.is_leaving:
            if self.status == "loading" or child.exit_code:
                self.failure, self.exit_code = await child.failure(), child.exit_code
                log.error("%s", self.failure)
            self.unload()
        self.child = None
        if self._shelf and not self._shelf.keys:
            self._shelf = None

    async def has_shelved(self, response: Key) -> bool:
        """Whether its last process has left that stored response for the next."""
        if self.is_leaving and self.child:
            await self.child.ended()
        return self._shelf is not None and response in self._shelf.keys

    def unload(self) -> None:
        """It admits nobody from now on."""
        if self.status == "loading" and self.child:
            self.child.stop()
        self.status, self.said_in_sleep = "unloaded", {}
        self._changed.set()

    def admit(self, visit: Visit) -> None:
        assert self.child
        self.visits.add(visit)
        self._note_use(visit)
        visit.admission.set_result(self.child)

    def release(self, visit: Visit) -> None:
        self.visits.remove(visit)
        self._note_use(visit)
        self._changed.set()

    def _note_use(self, visit: Visit) -> None:
        if visit.kind != "look":
            self.last_used = time.monotonic()

    async def _keep(self, child: Child, on_loaded: Callable[[], None]) -> None:
        with suppress(StrettoError):  # it has died, and `stay` tells why
            await child.loaded()
            self.listing = json.loads((await ask(child, "/models")).body)
            if not self.is_leaving:
                self.status, self.said_in_sleep, self.last_used = "loaded", {}, time.monotonic()
                on_loaded()
            while not self.is_leaving:
                if (left := self._until_sleep()) is None or left > 0:
                    await self._change(left)
                else:
                    await self._fall_asleep(child)
            deadline = time.monotonic() + self.entry.stop_seconds
            while self.visits and (left := deadline - time.monotonic()) > 0:
                await self._change(left)
        child.stop()

    def _until_sleep(self) -> float | None:
        if self.entry.idle_seconds <= 0 or any(visit.kind != "look" for visit in self.visits):
            return None
        return self.last_used + self.entry.idle_seconds - time.monotonic()

    async def _fall_asleep(self, child: Child) -> None:
        last_used = self.last_used
        said = {path: await ask(child, path) for path in _SAID_IN_SLEEP}
        if self.last_used == last_used and not self.is_leaving:
            log.info("%s was idle for %d s, and sleeps", self.entry.name, self.entry.idle_seconds)
            said["/props"] = _asleep(said["/props"])
            self.status, self.said_in_sleep = "sleeping", said

    async def _change(self, seconds: float | None) -> None:
        self._changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()


def _asleep(props: Reply) -> Reply:
    body = encode_json(json.loads(props.body) | {"is_sleeping": True})
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    return Reply(props.status, headers, body)
