"""A request to the engine, for a thread that can wait."""

import queue
from collections.abc import Generator

from stretto.core.stop import Stop
from stretto.engine.engine import Engine
from stretto.engine.messages import Event, Failed, Finished, Request, Token


def run(
    engine: Engine, request: Request, stop: Stop, *, streams: bool = True
) -> Generator[Token | Finished, None, None]:
    """Raises the request's failure. Closing the generator cancels the request.

    Unless it `streams`, all comes at the end: waking for each token takes a core from the engine.
    """
    events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
    held: list[Event] = []

    def sink(event: Event) -> None:
        held.append(event)
        if streams or isinstance(event, Finished | Failed):
            for each in held:
                events.put(each)
            held.clear()

    with stop.waking(lambda: events.put(None)):
        ticket = engine.submit(request, sink)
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
