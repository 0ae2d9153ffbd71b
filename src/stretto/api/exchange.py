"""The life of one call that waits for the engine."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from starlette.types import Receive

from stretto.chat.media_reader import MOST_DECODERS, WouldWaitError

T = TypeVar("T")

# Many, so that a few huge requests leave a thread for a small one. They are started on demand.
_POOL = ThreadPoolExecutor(64, "stretto-call")
# Calls with new media queue apart, so that slow hosts and long videos hold up only their own kind.
_FETCHING = ThreadPoolExecutor(32, "stretto-fetch")
_DECODING = ThreadPoolExecutor(MOST_DECODERS, "stretto-decode")


async def off_loop(work: Callable[[], T]) -> T:
    """For what would hold up other callers' streams: parsing, templates, and large replies."""
    return await asyncio.get_running_loop().run_in_executor(_POOL, work)


async def off_loop_in_turn(work: Callable[[bool], T]) -> T:
    """For work that may have media to wait for. It is told whether its thread can be spared."""
    try:
        return await off_loop(lambda: work(False))
    except WouldWaitError as wait:
        pool = _FETCHING if wait.for_network else _DECODING
    return await asyncio.get_running_loop().run_in_executor(pool, work, True)


async def unless_disconnected(answer: Coroutine[Any, Any, None], receive: Receive) -> None:
    """Run the answer to its end, or until the caller leaves."""
    await until_first_ends(answer, _disconnected(receive))


async def until_first_ends(*flows: Coroutine[Any, Any, object]) -> None:
    """Runs them side by side. The error of the first is raised, and the others are cancelled."""
    tasks = [asyncio.create_task(flow) for flow in flows]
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
