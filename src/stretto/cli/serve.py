"""`stretto serve`"""

import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack

from starlette.types import ASGIApp

from stretto.api.app import create_app
from stretto.api.guard import Access
from stretto.api.listener import is_loopback, listening, tls_context, url_of
from stretto.api.server import HttpServer
from stretto.api.site import Site
from stretto.backends.cpu import head_start
from stretto.chat.service import Service
from stretto.cli.flags.parser import Given
from stretto.cli.loading import model_path, voice_paths
from stretto.cli.service import prepare_service
from stretto.cli.settings import fields_of
from stretto.cli.voices import load_voices
from stretto.core.heap import trimmed_heap
from stretto.speaking.voice import Voices
from stretto.weights.locate_voice import is_piper_voice

log = logging.getLogger(__name__)

DRAIN_SECONDS = 20  # Kubernetes, by default, kills after 30


def run(given: Given) -> None:
    load_service = prepare_service(given)
    with ExitStack() as running:
        server, address = open_server(given, running, create_app)
        service, voices = load(given, load_service, running)
        server.offer(service, voices)
        serve_until_stopped(server, address, service.engine.expect_close if service else None)


def open_server(
    given: Given, running: ExitStack, app_for: Callable[[Access], ASGIApp]
) -> tuple[HttpServer, str]:
    """It answers from now on, at the address that comes with it."""
    site = Site(**fields_of(Site, given))
    tls = tls_context(given.get("certificate"), given.get("private_key"))
    hosts, port = given.get("hosts", ["127.0.0.1"]), given.get("port", 8080)
    listeners = running.enter_context(listening(hosts, port, given.get("reuse_port", False)))
    urls = [url_of(listener, site.prefix, secure=bool(tls)) for listener in listeners]
    access = Access(**fields_of(Access, given), loopback=is_loopback(listeners))
    server = running.enter_context(HttpServer(listeners, access, site, tls, app_for))
    return server, " and ".join(urls)


def serve_until_stopped(
    server: HttpServer, address: str, before_draining: Callable[[], None] | None = None
) -> None:
    try:
        log.info("listening on %s", address)
        server.wait()
    except SystemExit:  # SIGTERM; a second one interrupts the draining in turn
        if before_draining:
            before_draining()
        server.drain(DRAIN_SECONDS)


def load(
    given: Given, load_service: Callable[..., Service], running: ExitStack
) -> tuple[Service | None, Voices | None]:
    """At least one of the two."""
    # How long a step may have to wait for the GIL while another thread parses a large request.
    sys.setswitchinterval(0.001)
    running.enter_context(trimmed_heap())
    paths, path, service = voice_paths(given), model_path(given), None
    if is_piper_voice(path):
        paths.insert(0, path)
        head_start.take_arena()  # no weights will go into it
    else:
        service = load_service(path)
        running.callback(service.close)
        model = service.model
        log.info("%s: %s, context %d", service.name, model.backend.name, model.context)
    if voices := load_voices(given, paths, service, running):
        log.info("voices: %s", ", ".join(voices.names))
    return service, voices
