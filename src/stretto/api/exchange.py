"""The life of one call that waits for the engine."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from starlette.types import Receive


async def unless_disconnected(answer: Coroutine[Any, Any, None], receive: Receive) -> None:
    """Run the answer to its end, or until the caller leaves."""
    tasks = [asyncio.create_task(answer), asyncio.create_task(_disconnected(receive))]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()


def hand_over(
    loop: asyncio.AbstractEventLoop, call: Callable[..., object], *arguments: Any
) -> None:
    """From the engine's thread to the event loop."""
    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(call, *arguments)


async def _disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
