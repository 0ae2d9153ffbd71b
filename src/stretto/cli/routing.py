"""`stretto serve`, with its models in processes of their own: many, or one that sleeps."""

import asyncio
import logging
from contextlib import ExitStack
from functools import partial

from starlette.applications import Starlette

from stretto.api.app import app_with
from stretto.api.guard import Access
from stretto.cli import catalog
from stretto.cli.flags.model import SOURCES
from stretto.cli.flags.parser import Given, UsageError
from stretto.cli.serve import open_server, serve_until_stopped
from stretto.cli.service import prepare_service
from stretto.cli.settings import engine_settings, serving_settings
from stretto.router.fleet import Fleet
from stretto.router.library import Library
from stretto.router.many import ManyModels
from stretto.router.model import Entry
from stretto.router.one import OneModel

log = logging.getLogger(__name__)


def run(given: Given) -> None:
    prepare_service(given)  # a flag that every model would refuse is refused now
    is_alone, most_running = bool(given.keys() & SOURCES), given.get("most_models", 4)
    entries = [catalog.only_entry(given)] if is_alone else _listed(given, most_running)
    most_waiting = serving_settings(given).max_queue + engine_settings(given).parallel
    fleet = Fleet(entries, most_running, most_waiting)
    library = Library(
        fleet, partial(catalog.entries, given), partial(catalog.download_flags, given)
    )

    def app(access: Access) -> Starlette:
        if is_alone:
            return app_with(OneModel(fleet).routes(), access)
        many = ManyModels(library, access, autoloads=given.get("autoloads", True))
        return app_with(many.routes(), access)

    async def load_first_models() -> None:
        loads = [fleet.load(each) for each in fleet.models.values() if each.entry.loads_at_start]
        if is_alone:  # it is ready, or fails to start, as any server of one model
            await asyncio.gather(*loads)

    with ExitStack() as running:
        server, address = open_server(given, running, app)
        running.callback(fleet.close)
        running.callback(library.close)
        server.carry_out(load_first_models())
        serve_until_stopped(server, address, fleet.expect_close)


def _listed(given: Given, most_running: int) -> list[Entry]:
    entries = catalog.entries(given)
    if not entries and not given.keys() & {"models_folder", "presets"}:
        log.warning(
            "the caches hold no model; give -m PATH, -hf REPO or --models-dir FOLDER, "
            "or download one with POST /models"
        )
    if 0 < most_running < (count := sum(entry.loads_at_start for entry in entries)):
        raise UsageError(f"{count} models have load-on-startup, and --models-max is {most_running}")
    log.info("models: %s", ", ".join(entry.name for entry in entries) or "none yet")
    return entries
