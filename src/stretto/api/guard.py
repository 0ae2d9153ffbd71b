"""Who may call: API keys, browser origins and host names."""

import hashlib
import hmac
import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from stretto.api.errors import error_response
from stretto.api.wire import HttpError

_KEYLESS_PATHS = ("/health", "/v1/health", "/models", "/v1/models")
_LOCAL_NAMES = ("localhost", "host.docker.internal")
_KEY_PROTOCOL = "openai-insecure-api-key."  # a page can give a WebSocket no headers


@dataclass(frozen=True)
class Access:
    api_keys: tuple[str, ...] = ()
    cors_origins: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] = ()
    loopback: bool = True  # whether the server listens on this machine only

    def check_browser(self, headers: Headers) -> None:
        """A web page can point its own domain at 127.0.0.1, so its origin alone proves nothing."""
        host, origin = headers.get("host"), headers.get("origin")
        if host is not None and not self._admits_host(name := _host_name(host)):
            raise HttpError(403, f"the host {name!r} is refused; name it in --allowed-hosts")
        if origin is None or origin.partition("://")[2] == host:
            return
        if not self._admits_origin(origin):
            raise HttpError(403, f"the origin {origin!r} is refused; name it in --cors-origins")

    def _admits_host(self, name: str) -> bool:
        if self.api_keys or not self.loopback or _address(name):
            return True
        return bool({name, "*"} & {*_LOCAL_NAMES, *map(_host_name, self.allowed_hosts)})

    def _admits_origin(self, origin: str) -> bool:
        """The word `localhost` stands for this machine's pages, on any port."""
        allowed = {each.rstrip("/").lower() for each in self.cors_origins}
        name = _host_name(origin.partition("://")[2])
        local = name == "localhost" or bool((address := _address(name)) and address.is_loopback)
        return bool({origin.lower(), "*"} & allowed) or (local and "localhost" in allowed)


class Guard:
    """Refuses a request, or notes its tenant, which is a digest of its API key."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            self._access.check_browser(headers)
            is_open = scope["path"] in _KEYLESS_PATHS and scope.get("method") in ("GET", "HEAD")
            protocols = scope.get("subprotocols", [])
            scope["tenant"] = "" if is_open else self._tenant(headers, protocols)
        except HttpError as error:
            await error_response(error)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _tenant(self, headers: Headers, protocols: list[str]) -> str:
        if not self._access.api_keys:
            return ""
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = [
            bearer.strip() if scheme.lower() == "bearer" else "",
            headers.get("x-api-key", ""),
            *(each[len(_KEY_PROTOCOL) :] for each in protocols if each.startswith(_KEY_PROTOCOL)),
        ]
        for key in self._access.api_keys:
            if any(hmac.compare_digest(key.encode(), offer.encode("latin-1")) for offer in offered):
                return hashlib.sha256(b"stretto tenant " + key.encode()).hexdigest()[:32]
        raise HttpError(401, "Invalid API Key")


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or host
    except ValueError:
        return host


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None
