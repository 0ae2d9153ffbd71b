"""`stretto cluster`, and the application that a Ray Serve config names."""

import logging
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from stretto.api.guard import Access, Guard
from stretto.api.site import Site
from stretto.chat.service import Service
from stretto.cli.flags.parser import Given, UsageError, parse
from stretto.cli.loading import model_path
from stretto.cli.logs import start_logging
from stretto.cli.serve import load, open_server, serve_until_stopped
from stretto.cli.service import prepare_service
from stretto.cli.settings import engine_settings, fields_of
from stretto.cluster.local import confine, local_ray
from stretto.core.errors import ModelError, UnsupportedError
from stretto.core.extras import needs_extra
from stretto.core.machine import usable_cores
from stretto.speaking.voice import Voices

if TYPE_CHECKING:
    from ray.serve import Application

# What a Serve config decides in their place
_LOCAL_ONLY = "replicas", "hosts", "port", "reuse_port", "certificate", "private_key"


def run(given: Given) -> None:
    if not find_spec("ray"):
        raise UnsupportedError(needs_extra("`stretto cluster`", "ray"))
    prepare_service(given)
    count = given.get("replicas", 2)
    if given.get("threads", 0) <= 0:
        given["threads"] = max(1, usable_cores() // count)
    confine()
    from ray import serve

    from stretto.cluster.deployments import QUIET
    from stretto.cluster.front import Front

    logging.getLogger("ray.serve").setLevel(logging.WARNING)
    front = Front()
    with ExitStack() as running:
        server, address = open_server(given, running, partial(Guard, front))
        model_path(given)  # fetched once, here, where its progress shows
        running.enter_context(local_ray(count))
        serve.start(proxy_location="Disabled", logging_config=QUIET)
        replicas = _replicas(given, num_replicas=count, max_constructor_retry_count=1)
        try:
            front.replicas = serve.run(replicas, route_prefix=None)
        except RuntimeError as error:
            raise ModelError(_cause(error)) from None
        serve_until_stopped(server, address)


def application(arguments: Mapping[str, str]) -> "Application":
    """Its one argument is `flags`, as they would follow `stretto serve`."""
    from stretto.cluster.deployments import behind_proxy

    if set(arguments) != {"flags"} or not isinstance(arguments["flags"], str):
        raise UsageError("args: expected only `flags`, a text such as `-m model.gguf -c 8192`")
    try:
        words = shlex.split(arguments["flags"])
    except ValueError as error:
        raise UsageError(f"flags: {error}") from None
    given = parse(["cluster", *words], os.environ)
    for key in _LOCAL_ONLY:
        if key in given and given.spellings[key].startswith("-"):  # a variable may be an image's
            raise UsageError(f"{given.spellings[key]}: the Serve config sets this, not a flag")
    prepare_service(given)
    access = Access(**fields_of(Access, given), loopback=False)
    return behind_proxy(_replicas(given), access, Site(**fields_of(Site, given)))


def _replicas(given: Given, **options: Any) -> "Application":
    from stretto.cluster.deployments import replicas

    return replicas(partial(_load, given), engine_settings(given).parallel, **options)


def _load(given: Given, running: ExitStack) -> tuple[Service | None, Voices | None]:
    """In a replica's process."""
    import ray

    start_logging(given)
    if given.get("threads", 0) <= 0:  # not all of the machine's cores, which replicas may share
        context: Any = ray.get_runtime_context()
        cpus = context.get_assigned_resources().get("CPU", 1)
        given["threads"] = max(1, int(cpus))
    return load(given, prepare_service(given), running)


def _cause(error: RuntimeError) -> str:
    """Ray reports a replica's failure as a text, which ends with its traceback."""
    from ray import serve

    applications = serve.status().applications.values()
    report = "\n".join(each.message for app in applications for each in app.deployments.values())
    causes = re.findall(r"^[\w.]*Error: (.*)", report, re.MULTILINE)
    return causes[-1] if causes else f"the replicas did not start: {error}"
