"""The two deployments, with the options that a Serve config may override."""

from typing import Any

from ray import serve
from ray.serve.config import RequestRouterConfig
from ray.serve.handle import DeploymentHandle
from starlette.types import ASGIApp, Receive, Scope, Send

from stretto.api.guard import Access, Guard
from stretto.api.site import Site
from stretto.cluster.front import Front
from stretto.cluster.replica import Loader, Replica
from stretto.cluster.routing import PrefixRouter
from stretto.cluster.wish import MOST_ONGOING

QUIET = {"log_level": "WARNING", "enable_access_log": False}
_DRAIN_SECONDS = 20


def replicas(load: Loader, parallel: int, **options: Any) -> serve.Application:
    router: dict[str, Any] = {
        "request_router_class": PrefixRouter,
        "request_router_kwargs": {"parallel": parallel},
    }
    deployment = serve.deployment(
        Replica,
        request_router_config=RequestRouterConfig(**router),
        max_ongoing_requests=MOST_ONGOING,
        health_check_period_s=2,
        graceful_shutdown_wait_loop_s=0.2,
        graceful_shutdown_timeout_s=_DRAIN_SECONDS,
        logging_config=QUIET,
    )
    return deployment.options(**options).bind(load)


def behind_proxy(replicas: serve.Application, access: Access, site: Site) -> serve.Application:
    """One front, since it alone knows where prefixes and stored replies are."""
    deployment: serve.Deployment = serve.deployment(
        serve.ingress()(_Ingress),
        name="Front",
        max_ongoing_requests=MOST_ONGOING,
        graceful_shutdown_timeout_s=_DRAIN_SECONDS,
    )
    return deployment.bind(replicas, access, site)


class _Ingress:
    def __init__(self, replicas: DeploymentHandle[Any], access: Access, site: Site) -> None:
        self._front = site.around(Guard(Front(replicas), access), access)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        async def call(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "lifespan":
                return await self._front(scope, receive, send)
            for _ in "startup", "shutdown":
                await send({"type": f"{(await receive())['type']}.complete"})
            return None

        return call
