"""Takes a call to the model that it is for."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import suppress

from starlette.requests import Request
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.types import Message, Receive, Scope, Send

from stretto.api import app
from stretto.api.exchange import unless_disconnected
from stretto.api.wire import HttpError
from stretto.router.body import Body, body_of
from stretto.router.fleet import Fleet
from stretto.router.model import Model, Visit
from stretto.router.relay import UnreachableError, relay, session_messages


class Passage(ABC):
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet

    @abstractmethod
    async def choose(self, scope: Scope, body: Body | None) -> Model: ...

    def routes(self) -> list[BaseRoute]:
        """A model's own paths, so that a wrong one is refused before anything is loaded."""
        own = (route for route in app.routes() if isinstance(route, Route))
        passed = [Route(route.path, self, methods=route.methods) for route in own]
        return [*passed, WebSocketRoute("/{path:path}", self)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].removeprefix("/v1")
        if (scope["type"] == "websocket") != (path == "/realtime"):
            status = 404 if scope["type"] == "websocket" else 426
            raise HttpError(status, "/v1/realtime, and no other route, is a WebSocket")
        if scope["type"] == "websocket":
            model = await self.choose(scope, None)
            return await self._pass(model, scope, session_messages(receive), send)
        async with body_of(Request(scope, receive), is_upload=app.takes_upload(path)) as body:
            model = await self.choose(scope, body)
            if scope["method"] != "POST" and (said := model.said_in_sleep.get(path)):
                return await said(scope, receive, send)
            passing = self._pass(model, scope, body.messages(), send)
            return await unless_disconnected(passing, receive)

    async def _pass(
        self, model: Model, scope: Scope, messages: AsyncIterator[Message], send: Send
    ) -> None:
        async def attempt() -> None:
            method = scope.get("method")
            visit = Visit(model, "work" if method == "POST" else "look" if method else "session")
            async with self.fleet.visiting(visit) as child:
                await relay(child, scope, messages, send)

        with suppress(UnreachableError):  # it had only just died, and is now loaded again
            return await attempt()
        return await attempt()
