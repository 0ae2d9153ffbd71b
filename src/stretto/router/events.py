"""GET /models/sse: what changes in the list of models, as it happens."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from stretto.api.exchange import hand_over
from stretto.api.wire import Json, encode_json, server_event
from stretto.router.download import Download
from stretto.router.library import Library

_PING_SECONDS = 30  # or a proxy would drop a quiet stream


async def events(library: Library) -> AsyncIterator[bytes]:
    """Each is a difference from what this caller was last told, so none waits for a slow one."""
    fleet, changed = library.fleet, asyncio.Event()
    fleet.watchers.add(watcher := partial(hand_over, asyncio.get_running_loop(), changed.set))
    try:
        listed, told, of_downloads = fleet.models, library.states(), _downloads(library)
        yield b": watching\n\n"
        while not fleet.is_stopping:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PING_SECONDS):
                    await changed.wait()
            if not changed.is_set():
                yield b": ping\n\n"
            changed.clear()
            states, latest = library.states(), _downloads(library)
            news = _differences(told, states)
            news += [event for key, event in latest.items() if event != of_downloads.get(key)]
            if fleet.models is not listed:
                news.append({"model": "*", "event": "models_reload"})
            listed, told, of_downloads = fleet.models, states, latest
            for event in news:
                yield server_event(encode_json(event))
    finally:
        fleet.watchers.remove(watcher)


def _downloads(library: Library) -> dict[Download, Json]:
    """The latest event of each."""
    found: dict[Download, tuple[str, Json]] = {
        download: ("download_failed", {"error": problem}) if problem else ("download_finished", {})
        for download, problem in library.outcomes
    }
    for download in library.downloads.values():
        if download.progress:
            found[download] = "download_progress", {"progress": download.progress}
    return {
        download: {"model": download.name, "event": event, "data": data}
        for download, (event, data) in found.items()
    }


def _differences(before: dict[str, Json], after: dict[str, Json]) -> list[Json]:
    found: list[Json] = [{"model": n, "event": "model_remove"} for n in before if n not in after]
    for name, state in after.items():
        if state != before.get(name):
            data = {"status" if key == "value" else key: value for key, value in state.items()}
            found.append({"model": name, "event": "model_status", "data": data})
    return found
