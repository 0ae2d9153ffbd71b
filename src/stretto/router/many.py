"""Router mode: a request names its model, and some routes are about the list itself."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from stretto.api import info
from stretto.api.app import spellings
from stretto.api.exchange import off_loop
from stretto.api.guard import Access, Guard
from stretto.api.wire import HttpError, Json, json_response
from stretto.core.errors import NotFoundError, RequestError, StrettoError, UnsupportedError
from stretto.core.version import BUILD
from stretto.router.body import Body, body_of
from stretto.router.events import events
from stretto.router.fleet import Fleet
from stretto.router.model import Entry, Model, Visit
from stretto.router.passage import Passage
from stretto.router.relay import ask


class ManyModels(Passage):
    def __init__(
        self, fleet: Fleet, access: Access, scan: Callable[[], Sequence[Entry]], *, autoloads: bool
    ) -> None:
        super().__init__(fleet)
        self._access, self._scan, self._autoloads = access, scan, autoloads

    def routes(self) -> list[BaseRoute]:
        table = [
            ("GET", "[/v1]/health", self._health),
            ("GET", "[/v1]/models", self._list),
            ("GET", "/v1/models/{id:path}", self._describe),
            ("GET", "/models/sse", self._events),
            ("POST DELETE", "/models", self._download),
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
        model = self.fleet.find(query.get("model") or (body and await body.model()))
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
            self.fleet.update(await off_loop(self._scan))
            await self._listing(tells_why=True)(scope, receive, send)

        # Reading the list needs no key. To change it does, as any other path would.
        guarded = Guard(reload, self._access)
        return lambda scope, *rest: guarded({**scope, "path": "/models/reload"}, *rest)

    def _listing(self, *, tells_why: bool) -> Response:
        entries = [self._entry(model, tells_why) for model in self.fleet.models.values()]
        return json_response(info.listing(entries))

    async def _describe(self, request: Request) -> Response:
        return json_response(self._entry(self._find_or_404(request.path_params["id"]), True))

    def _entry(self, model: Model, tells_why: bool) -> Json:
        """Why a model has failed may name a path, so it is not for callers without a key."""
        entry, status, own = model.entry, self.fleet.state(model), {}
        if tells_why and "failed" in status:
            status["error"] = str(model.failure)
        if listing := model.listing:
            own = listing["data"][0] | {"capabilities": listing["models"][0]["capabilities"]}
        return {**own, **info.named(entry.name, entry.aliases, entry.tags), "status": status}

    async def _events(self, request: Request) -> Response:
        headers = {"x-accel-buffering": "no"}
        return StreamingResponse(events(self.fleet), 200, headers, "text/event-stream")

    async def _load(self, request: Request) -> Response:
        model = self._find_or_404(await _named_by(request))
        if self.fleet.status(model) in ("loading", "loaded"):
            raise RequestError("model", f"{model.entry.name!r} is already running")
        self.fleet.load(model)
        return json_response({"success": True})

    async def _unload(self, request: Request) -> Response:
        model = self.fleet.find(await _named_by(request))
        if self.fleet.status(model) == "unloaded":
            raise RequestError("model", f"{model.entry.name!r} is not running")
        if stay := self.fleet.unload(model):
            await asyncio.shield(stay)
        return json_response({"success": True})

    async def _download(self, request: Request) -> Response:
        raise UnsupportedError(
            "a request cannot download or delete a model; "
            "change --models-dir or --models-preset, then GET /models?reload=1"
        )

    async def _stored_response(self, request: Request) -> ASGIApp:
        """OpenAI's clients name no model here, so each that runs is asked."""
        for model in list(self.fleet.models.values()):
            if model.status == "loaded":
                with suppress(StrettoError):
                    async with self.fleet.visiting(Visit(model, "look")) as child:
                        reply = await ask(child, request.scope["path"], request.scope)
                    if reply.status not in (404, 501):
                        return reply
        raise HttpError(404, "no such response is stored")

    def _find_or_404(self, name: object) -> Model:
        try:
            return self.fleet.find(name)
        except NotFoundError as error:
            raise HttpError(404, str(error)) from None


async def _named_by(request: Request) -> object:
    async with body_of(request, is_upload=False) as body:
        return await body.model()


def _is_on(word: str) -> bool:
    return word.lower() in ("1", "true")
