"""GET /models/sse: what changes in the list of models, as it happens."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from stretto.api.exchange import hand_over
from stretto.api.wire import Json, encode_json, server_event
from stretto.router.fleet import Fleet

_PING_SECONDS = 30  # or a proxy would drop a quiet stream


async def events(fleet: Fleet) -> AsyncIterator[bytes]:
    """Each is a difference from what this caller was last told, so none waits for a slow one."""
    changed = asyncio.Event()
    fleet.watchers.add(watcher := partial(hand_over, asyncio.get_running_loop(), changed.set))
    try:
        listed, told = fleet.models, _states(fleet)
        yield b": watching\n\n"
        while not fleet.is_stopping:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PING_SECONDS):
                    await changed.wait()
            if not changed.is_set():
                yield b": ping\n\n"
            changed.clear()
            news = _differences(told, states := _states(fleet))
            if fleet.models is not listed:
                news.append({"model": "*", "event": "models_reload"})
            listed, told = fleet.models, states
            for event in news:
                yield server_event(encode_json(event))
    finally:
        fleet.watchers.remove(watcher)


def _states(fleet: Fleet) -> dict[str, Json]:
    return {name: fleet.state(model) for name, model in fleet.models.items()}


def _differences(before: dict[str, Json], after: dict[str, Json]) -> list[Json]:
    found: list[Json] = [{"model": n, "event": "model_remove"} for n in before if n not in after]
    for name, state in after.items():
        if state != before.get(name):
            data = {"status" if key == "value" else key: value for key, value in state.items()}
            found.append({"model": name, "event": "model_status", "data": data})
    return found
