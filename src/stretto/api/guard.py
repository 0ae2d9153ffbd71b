"""Who may call: API keys, browser origins and host names."""

import hmac
import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from stretto.api.wire import HttpError, error_response

_KEYLESS_PATHS = ("/health", "/v1/health")
_LOCAL_NAMES = ("localhost", "host.docker.internal")


@dataclass(frozen=True)
class Access:
    api_keys: tuple[str, ...] = ()
    cors_origins: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] = ()
    loopback: bool = True  # whether the server listens on this machine only


class Guard:
    """Refuses a request, or notes its tenant, which is the number of its API key."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            self._check_host(headers)
            self._check_origin(headers)
            scope["tenant"] = "" if scope["path"] in _KEYLESS_PATHS else self._tenant(headers)
        except HttpError as error:
            await error_response(error)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _check_host(self, headers: Headers) -> None:
        """A web page can point its own domain at 127.0.0.1, and so pass the origin check."""
        if self._access.api_keys or not self._access.loopback or "host" not in headers:
            return
        name = _host_name(headers["host"])
        allowed = {*_LOCAL_NAMES, *map(_host_name, self._access.allowed_hosts)}
        if not (_is_address(name) or name in allowed or "*" in allowed):
            raise HttpError(403, f"the host {name!r} is refused; name it in --allowed-hosts")

    def _check_origin(self, headers: Headers) -> None:
        origin = headers.get("origin")
        if origin is None or origin.partition("://")[2] == headers.get("host"):
            return
        if not {origin, "*"} & set(self._access.cors_origins):
            raise HttpError(403, f"the origin {origin!r} is refused; name it in --cors-origins")

    def _tenant(self, headers: Headers) -> str:
        if not self._access.api_keys:
            return ""
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = [
            bearer.strip() if scheme.lower() == "bearer" else "",
            headers.get("x-api-key", ""),
        ]
        for number, key in enumerate(self._access.api_keys):
            if any(hmac.compare_digest(key.encode(), offer.encode("latin-1")) for offer in offered):
                return str(number)
        raise HttpError(401, "Invalid API Key")


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or host
    except ValueError:
        return host


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
