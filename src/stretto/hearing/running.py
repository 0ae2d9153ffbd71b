"""A request to the engine, for a thread that can wait."""

import queue
from collections.abc import Generator

from stretto.engine.engine import Engine
from stretto.engine.messages import Event, Failed, Finished, Request, Token
from stretto.hearing.transcript import Stop


def run(engine: Engine, request: Request, stop: Stop) -> Generator[Token | Finished, None, None]:
    """Raises the request's failure. Closing the generator cancels the request."""
    events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
    with stop.waking(lambda: events.put(None)):
        ticket = engine.submit(request, events.put)
        try:
            while not isinstance(event := events.get(), Finished):
                stop.check()
                if isinstance(event, Failed):
                    raise event.error
                if isinstance(event, Token):
                    yield event
        finally:
            ticket.cancel()
    yield event
