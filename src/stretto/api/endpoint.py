"""From a request to its handler: the body is read, and a place in the queue is taken."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from stretto import hearing
from stretto.api import info
from stretto.api.audio import voices_only
from stretto.api.call import Call, Memory
from stretto.api.exchange import off_loop, off_loop_in_turn
from stretto.api.uploads import form_of
from stretto.api.wire import (
    LARGEST_BODY,
    LARGEST_BODY_WITH_MEDIA,
    HttpError,
    decode_json,
    read_body,
)
from stretto.chat.service import Service
from stretto.core.errors import UnavailableError, UnsupportedError
from stretto.engine.checks import ONLY_TRANSCRIBES

Handler = Callable[[Call], ASGIApp]


class Queue:
    """Counts the calls that use the engine. Only the event loop touches it."""

    def __init__(self) -> None:
        self._calls = 0

    @contextmanager
    def place(self, service: Service) -> Iterator[None]:
        limit = service.serving.max_queue
        if self._calls >= service.model.settings.parallel + limit:
            raise HttpError(429, f"{limit} calls are waiting, which is the limit of --max-queue")
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1


@dataclass(frozen=True)
class Endpoint:
    handler: Handler
    memory: Memory
    queue: Queue | None = None
    takes_upload: bool = False
    is_slow: bool = False  # too slow for the event loop, as any POST is taken to be

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if (service := request.app.state.service) is None:
            if (voices := request.app.state.voices) is None:
                raise UnavailableError("Loading model")
            return await voices_only.answer(voices, self.handler, request)(scope, receive, send)
        parameters = {**request.query_params, **request.path_params}
        call = Call(service, self.memory, scope["tenant"], parameters)
        if request.method != "POST":
            respond = partial(self.handler, call)
            response = await off_loop(respond) if self.is_slow else respond()
            return await response(scope, receive, send)
        if self.queue and self.takes_upload:
            hearing.transcriber(service)  # refuses before the file is sent
            with self.queue.place(service):  # first, as it also limits the temporary files
                async with form_of(request) as form:
                    response = await off_loop(partial(self.handler, call._replace(body=form)))
                    return await response(scope, receive, send)
        if self.queue and info.only_transcribes(service):  # or a route would give its own advice
            raise UnsupportedError(ONLY_TRANSCRIBES)
        limit = LARGEST_BODY_WITH_MEDIA if service.media else LARGEST_BODY
        body, encoding = (
            await read_body(request, limit),
            request.headers.get("content-encoding", ""),
        )
        decoded = cache(lambda: decode_json(body, encoding, limit) if body else None)
        with self.queue.place(service) if self.queue else nullcontext():
            response = await off_loop_in_turn(
                lambda may_wait: self.handler(call._replace(body=decoded(), may_wait=may_wait))
            )
            decoded.cache_clear()
            return await response(scope, receive, send)
