"""Router mode: a request names its model, and some routes are about the list itself."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from stretto.api import info
from stretto.api.app import spellings
from stretto.api.exchange import unless_disconnected
from stretto.api.guard import Access, Guard
from stretto.api.wire import HttpError, Json, json_response
from stretto.core.errors import NotFoundError, RequestError, StrettoError
from stretto.core.version import BUILD
from stretto.router.body import Body, body_of
from stretto.router.events import events
from stretto.router.library import Library
from stretto.router.model import Model, Visit
from stretto.router.passage import Passage
from stretto.router.relay import Reply, ask


class ManyModels(Passage):
    def __init__(self, library: Library, access: Access, *, autoloads: bool) -> None:
        super().__init__(library.fleet)
        self._library, self._access, self._autoloads = library, access, autoloads

    def routes(self) -> list[BaseRoute]:
        table = [
            ("GET", "[/v1]/health", self._health),
            ("GET", "[/v1]/models", self._list),
            ("GET", "/v1/models/{id:path}", self._describe),
            ("GET", "/models/sse", self._events),
            ("POST", "/models", self._download),
            ("DELETE", "/models", self._delete),
            ("POST", "/models/load", self._load),
            ("POST", "/models/unload", self._unload),
            ("GET", "[/v1]/props", self._props),
            ("GET DELETE", "[/v1]/responses/{id}", self._stored_response),
            ("GET", "[/v1]/responses/{id}/input_items", self._stored_response),
        ]
        own = [
            Route(spelling, handler, methods=methods.split())
            for methods, path, handler in table
            for spelling in spellings(path)
        ]
        return [*own, *super().routes()]

    async def choose(self, scope: Scope, body: Body | None) -> Model:
        query = QueryParams(scope["query_string"])
        model = self._library.find(query.get("model") or (body and await body.model()))
        return self._if_it_may_load(model, query)

    def _if_it_may_load(self, model: Model, query: QueryParams) -> Model:
        autoloads = _is_on(query["autoload"]) if query.get("autoload") else self._autoloads
        if self.fleet.status(model) == "unloaded" and not autoloads:
            problem = f"{model.entry.name!r} is not loaded; load it with POST /models/load"
            raise RequestError("model", problem)
        return model

    async def _health(self, request: Request) -> Response:
        return json_response({"status": "ok"})

    async def _props(self, request: Request) -> ASGIApp:
        if request.query_params.get("model"):
            return self
        return json_response(
            {
                "role": "router",
                "max_instances": self.fleet.most_running,
                "models_autoload": self._autoloads,
                "model_alias": "stretto",
                "model_path": "none",
                "default_generation_settings": {"params": {}, "n_ctx": 0},
                "build_info": BUILD,
            }
        )

    async def _list(self, request: Request) -> ASGIApp:
        if not _is_on(request.query_params.get("reload", "")):
            return self._listing(tells_why=not self._access.api_keys)

        async def reload(scope: Scope, receive: Receive, send: Send) -> None:
            await self._library.reload()
            await self._listing(tells_why=True)(scope, receive, send)

        # Reading the list needs no key. To change it does, as any other path would.
        guarded = Guard(reload, self._access)
        return lambda scope, *rest: guarded({**scope, "path": "/models/reload"}, *rest)

    def _listing(self, *, tells_why: bool) -> Response:
        entries = [self._entry(*named, tells_why) for named in self._library.states().items()]
        return json_response(info.listing(entries))

    async def _describe(self, request: Request) -> Response:
        if (name := request.path_params["id"]) not in (states := self._library.states()):
            with _as_404():
                name = self._library.find(name).entry.name
        return json_response(self._entry(name, states[name], True))

    def _entry(self, name: str, status: Json, tells_why: bool) -> Json:
        """Why a model has failed may name a path, so it is not for callers without a key."""
        if status["value"] == "downloading":
            status["progress"] = self._library.downloads[name].progress
        if not (model := self.fleet.models.get(name)):
            return {**info.named(name, (), ()), "status": status, "can_remove": True}
        entry, own = model.entry, {}
        if tells_why and "failed" in status:
            status["error"] = str(model.failure)
        if listing := model.listing:
            own = listing["data"][0] | {"capabilities": listing["models"][0]["capabilities"]}
        named = info.named(name, entry.aliases, entry.tags)
        return {**own, **named, "status": status, "can_remove": bool(entry.cached)}

    async def _events(self, request: Request) -> Response:
        headers = {"x-accel-buffering": "no"}
        return StreamingResponse(events(self._library), 200, headers, "text/event-stream")

    async def _load(self, request: Request) -> Response:
        with _as_404():
            model = self._library.find(await _named_by(request))
        if self.fleet.status(model) in ("loading", "loaded"):
            raise RequestError("model", f"{model.entry.name!r} is already running")
        self.fleet.load(model)
        return _success()

    async def _unload(self, request: Request) -> Response:
        if await self._library.cancel(name := await _named_by(request)):
            return _success()
        if self.fleet.status(model := self.fleet.find(name)) == "unloaded":
            raise RequestError("model", f"{model.entry.name!r} is not running")
        if stay := self.fleet.unload(model):
            await asyncio.shield(stay)
        return _success()

    async def _download(self, request: Request) -> Response:
        await self._library.download(await _named_by(request))
        return _success()

    async def _delete(self, request: Request) -> Response:
        with _as_404():
            await self._library.delete(request.query_params.get("model", ""))
        return _success()

    async def _stored_response(self, request: Request) -> ASGIApp:
        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            await (await self._reply_of_holder(request))(scope, receive, send)

        return lambda scope, receive, send: unless_disconnected(
            answer(scope, receive, send), receive
        )

    async def _reply_of_holder(self, request: Request) -> Reply:
        """OpenAI's clients name no model here. Those that can tell at once are tried first."""
        key, models = (
            (request.scope["tenant"], request.path_params["id"]),
            self.fleet.models.values(),
        )
        for model in sorted(models, key=lambda each: (each.is_leaving, each.status != "loaded")):
            if model.status == "loaded":
                with suppress(StrettoError):  # it has just ended, and may have shelved it
                    if (reply := await self._ask(model, request)).status not in (404, 501):
                        return reply
                    continue
            if await model.has_shelved(key):
                return await self._ask(self._if_it_may_load(model, request.query_params), request)
        raise HttpError(404, "no such response is stored")

    async def _ask(self, model: Model, request: Request) -> Reply:
        async with self.fleet.visiting(Visit(model, "look")) as child:
            return await ask(child, request.scope["path"], request.scope)


@contextmanager
def _as_404() -> Iterator[None]:
    try:
        yield
    except NotFoundError as error:
        raise HttpError(404, str(error)) from None


async def _named_by(request: Request) -> object:
    async with body_of(request, is_upload=False) as body:
        return await body.model()


def _success() -> Response:
    return json_response({"success": True})


def _is_on(word: str) -> bool:
    return word.lower() in ("1", "true")
