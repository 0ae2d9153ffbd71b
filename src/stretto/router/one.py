"""A server of one model that sleeps. To a caller it is like any other server of one."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from stretto.api.wire import HttpError, json_response
from stretto.core.errors import StrettoError, UnavailableError
from stretto.router.body import Body
from stretto.router.fleet import Fleet
from stretto.router.model import Model
from stretto.router.passage import Passage


class OneModel(Passage):
    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet)
        [self._model] = fleet.models.values()

    def routes(self) -> list[BaseRoute]:
        lists = [Route(path, self._list) for path in ("/models", "/v1/models")]
        return [*lists, Route("/v1/models/{id:path}", self._describe), *super().routes()]

    async def choose(self, scope: Scope, body: Body | None) -> Model:
        return self._known()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._known().status != "loaded" and scope["path"] in ("/health", "/v1/health"):
            await self._recover()
            return await json_response({"status": "ok"})(scope, receive, send)
        return await super().__call__(scope, receive, send)

    async def _recover(self) -> None:
        """A balancer sends an unhealthy server nothing else, so its check must load the model."""
        if self._model.status != "sleeping":
            try:
                await asyncio.shield(self.fleet.load(self._model))
            except StrettoError:  # the cause may hold a path, and this route needs no key
                raise UnavailableError("the model cannot be loaded; the log says why") from None

    async def _list(self, request: Request) -> Response:
        return json_response(self._known().listing)

    async def _describe(self, request: Request) -> Response:
        [entry] = self._known().listing["data"]
        if request.path_params["id"] not in entry["aliases"]:
            raise HttpError(404, f"this server's model is {entry['id']!r}")
        return json_response(entry)

    def _known(self) -> Model:
        if not self._model.listing:
            raise UnavailableError("Loading model")
        return self._model
