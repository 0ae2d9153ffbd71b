"""`stretto serve`"""

import logging
import sys
from contextlib import ExitStack

from stretto.api.guard import Access
from stretto.api.listener import is_loopback, listening, tls_context, url_of
from stretto.api.server import HttpServer
from stretto.api.site import Site
from stretto.cli.flags.parser import Given
from stretto.cli.service import prepare_service
from stretto.cli.settings import fields_of

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 20  # Kubernetes, by default, kills after 30


def run(given: Given) -> None:
    load_service, site = prepare_service(given), Site(**fields_of(Site, given))
    tls = tls_context(given.get("certificate"), given.get("private_key"))
    hosts, port = given.get("hosts", ["127.0.0.1"]), given.get("port", 8080)
    # How long a step may have to wait for the GIL while another thread parses a large request.
    sys.setswitchinterval(0.001)
    with ExitStack() as running:
        listeners = running.enter_context(listening(hosts, port, given.get("reuse_port", False)))
        urls = [url_of(listener, site.prefix, secure=bool(tls)) for listener in listeners]
        access = Access(**fields_of(Access, given), loopback=is_loopback(listeners))
        server = running.enter_context(HttpServer(listeners, access, site, tls))
        service = load_service()
        running.callback(service.close)
        model = service.model
        log.info("%s: %s, context %d", service.name, model.backend.name, model.context)
        try:
            server.offer(service)
            log.info("listening on %s", " and ".join(urls))
            server.wait()
        except SystemExit:  # SIGTERM; a second one interrupts the draining in turn
            service.engine.expect_close()
            server.drain(_DRAIN_SECONDS)
