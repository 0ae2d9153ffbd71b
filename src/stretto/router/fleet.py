"""Which models run, and whose turn it is."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from difflib import get_close_matches

from stretto.api.wire import HttpError, Json
from stretto.core.errors import NotFoundError, RequestError, StrettoError, UnavailableError
from stretto.router.child import Child
from stretto.router.model import Entry, Model, Status, Visit

log = logging.getLogger(__name__)


class Fleet:
    """Calls wait in one queue, in the order of their arrival. Only the event loop touches it."""

    def __init__(self, entries: Sequence[Entry], most_running: int, most_waiting: int) -> None:
        self.most_running, self._most_waiting = most_running, most_waiting  # 0 run without limit
        self.models: dict[str, Model] = {}
        self._waiting: dict[Visit, None] = {}
        self._stays: dict[Model, asyncio.Task[None]] = {}  # of those that have a process
        self.watchers: set[Callable[[], None]] = set()  # any thread may tell them of a change
        self.is_stopping = self._is_closed = False
        self.update(entries)

    def update(self, entries: Sequence[Entry]) -> None:
        """A model that has gone from the list, or has changed in it, is unloaded."""
        before = self.models
        self.models = {entry.name: before.get(entry.name) or Model(entry) for entry in entries}
        for name, model in before.items():
            if name not in self.models:
                self.unload(model)
        for entry in entries:
            if (model := self.models[entry.name]).entry != entry:
                self.unload(model)
                model.entry, model.listing, model.failure = entry, {}, None
        self.tell_watchers()

    def find(self, name: object) -> Model:
        """A name from a request is only compared, and never taken for a path."""
        if not name or not isinstance(name, str):
            raise RequestError("model", "name one of those that GET /models lists")
        names = {alias: model for model in self.models.values() for alias in model.entry.aliases}
        if found := (names := names | self.models).get(name):
            return found
        name = name[:200]
        fitting = [m for m in self.models.values() if (c := m.entry.cached) and c.answers_to(name)]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            choices = ", ".join(model.entry.name for model in fitting)
            raise RequestError("model", f"{name!r} fits several; name one of: {choices}")
        near = get_close_matches(name, names, 1)
        remedy = f"did you mean {near[0]!r}?" if near else "see GET /models"
        raise NotFoundError("model", f"{name!r} is not found; {remedy}")

    def status(self, model: Model) -> Status:
        is_wanted = any(visit.model is model for visit in self._waiting)
        return "loading" if is_wanted and model.status != "loaded" else model.status

    def state(self, model: Model) -> Json:
        state: Json = {"value": self.status(model)}
        has_failed = model.failure and state["value"] == "unloaded"
        return state | {"failed": True, "exit_code": model.exit_code} if has_failed else state

    @asynccontextmanager
    async def visiting(self, visit: Visit) -> AsyncIterator[Child]:
        """Loads the model if need be. It is not evicted meanwhile."""
        self._enqueue(visit)
        try:
            yield await visit.admission
        finally:
            self._leave(visit)

    def load(self, model: Model) -> asyncio.Future[Child]:
        """Nobody has to wait for the outcome, as a failure is kept with the model."""

        def leave(admission: asyncio.Future[Child]) -> None:
            if not admission.cancelled():
                admission.exception()
            self._leave(visit)

        self._enqueue(visit := Visit(model, "work"))
        visit.admission.add_done_callback(leave)
        return visit.admission

    def unload(self, model: Model) -> asyncio.Task[None] | None:
        """Gives what ends with its process, if it has one."""
        self._refuse(model, UnavailableError(f"the model {model.entry.name!r} has been unloaded"))
        model.unload()
        self._settle()
        return self._stays.get(model)

    def expect_close(self) -> None:
        """On the main thread, like `close`."""
        self.is_stopping = True
        self.tell_watchers()
        for model in list(self._stays):
            if model.visits and (child := model.child):
                child.expect_stop()

    def close(self) -> None:
        self._is_closed = True
        children = [child for model in list(self._stays) if (child := model.child)]
        for child in children:
            child.stop()
        for child in children:
            child.join()

    def tell_watchers(self) -> None:
        for tell in list(self.watchers):
            tell()

    def _enqueue(self, visit: Visit) -> None:
        self._waiting[visit] = None
        self._settle()
        if len(self._waiting) > self._most_waiting:
            self._leave(visit)
            raise HttpError(429, "too many calls are waiting for a model; see --max-queue")

    def _leave(self, visit: Visit) -> None:
        self._waiting.pop(visit, None)
        if visit in visit.model.visits:
            visit.model.release(visit)
        self._settle()

    def _settle(self) -> None:
        """Does all that can be done for the waiting calls. It follows every change."""
        giving_way: set[Model] = set()  # they admit no more work, or they might never be idle
        provided_for: set[Model] = set()
        for visit in list(self._waiting):
            model = visit.model
            if self._is_closed:
                self._answer(visit, UnavailableError("the server is stopping"))
            elif self.models.get(model.entry.name) is not model:
                self._answer(
                    visit, NotFoundError("model", f"{model.entry.name!r} has been removed")
                )
            elif model.status == "loaded":
                if model not in giving_way or visit.kind == "look":
                    self._answer(visit)
            elif model.is_leaving:
                giving_way.add(model)  # its room is for its own return, unless that is taken
            elif not model.child and model not in provided_for:
                provided_for.add(model)
                self._provide_for(model, giving_way)
        self.tell_watchers()

    def _provide_for(self, model: Model, giving_way: set[Model]) -> None:
        if not 0 < self.most_running <= len(self._stays):
            return self._start(model)
        # A session may last all day, so there is no point in waiting for its model.
        others = [each for each in self._stays if each not in giving_way and not _has_session(each)]
        if all(_has_session(each) and not each.is_leaving for each in self._stays):
            problem = "every loaded model has a live session; close one, or raise --models-max"
            self._refuse(model, UnavailableError(f"no room for {model.entry.name!r}: {problem}"))
        elif other := min(others, key=_worth, default=None):
            giving_way.add(other)
            if other.status == "loaded" and not other.visits:
                log.info("%s makes room for %s", other.entry.name, model.entry.name)
                other.unload()
        return None

    def _start(self, model: Model) -> None:
        try:
            model.start()
        except StrettoError as error:
            self._refuse(model, error)
        else:
            self._stays[model] = asyncio.create_task(self._stay(model))

    async def _stay(self, model: Model) -> None:
        has_loaded = False

        def on_loaded() -> None:
            """All of its calls go in, whatever their turn: one load then serves them all."""
            nonlocal has_loaded
            has_loaded = True
            for visit in self._waiting_for(model):
                self._answer(visit)
            self._settle()

        await model.stay(on_loaded)
        del self._stays[model]
        if model.failure and not has_loaded:
            self._refuse(model, model.failure)
        self._settle()

    def _waiting_for(self, model: Model) -> list[Visit]:
        return [visit for visit in self._waiting if visit.model is model]

    def _refuse(self, model: Model, error: StrettoError) -> None:
        for visit in self._waiting_for(model):
            self._answer(visit, error)

    def _answer(self, visit: Visit, refusal: StrettoError | None = None) -> None:
        self._waiting.pop(visit, None)
        if visit.admission.done():  # its caller has just left
            return
        if refusal:
            visit.admission.set_exception(refusal)
        else:
            visit.model.admit(visit)


def _has_session(model: Model) -> bool:
    return any(visit.kind == "session" for visit in model.visits)


def _worth(model: Model) -> tuple[bool, bool, float]:
    """The least goes first: one that is leaving anyway, or else an idle one, the longest unused."""
    is_busy = model.status == "loading" or any(visit.kind != "look" for visit in model.visits)
    return not model.is_leaving, is_busy, model.last_used
