"""`stretto serve`"""

import argparse
import logging
import sys
from contextlib import ExitStack

from stretto.api.guard import Access
from stretto.api.listener import is_loopback, listen, url_of
from stretto.api.server import HttpServer
from stretto.chat.service import Service
from stretto.cli.flags import api_keys, engine_settings
from stretto.cli.loading import model_path
from stretto.cli.startup import long_lived_objects
from stretto.core.errors import StrettoError
from stretto.core.serving import ServingSettings
from stretto.weights.locate import local_path

log = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> None:
    settings, listener = engine_settings(args), listen(args.host, args.port)
    url = url_of(listener)
    vector_folder = local_path(args.control_vector_dir) if args.control_vector_dir else None
    if vector_folder and not vector_folder.is_dir():
        raise StrettoError(f"--control-vector-dir: {vector_folder} is not a folder")
    aliases = tuple(filter(None, [args.alias or args.hf_repo]))
    serving = ServingSettings(aliases, embeddings=args.embeddings, vector_folder=vector_folder)
    access = Access(
        api_keys(args),
        tuple(origin.rstrip("/") for origin in args.cors_origins or ()),
        tuple(args.allowed_hosts or ()),
        is_loopback(listener),
    )
    # How long a step may have to wait for the GIL while another thread parses a large request.
    sys.setswitchinterval(0.001)
    with ExitStack() as running:
        server = running.enter_context(HttpServer(listener, access))
        path = model_path(args)
        with long_lived_objects():
            service = Service.load(path, settings, serving)
        running.callback(service.close)
        server.offer(service)
        model = service.model
        log.info("%s: %s, context %d", service.name, model.backend.name, model.context)
        log.info("listening on %s", url)
        server.wait()
