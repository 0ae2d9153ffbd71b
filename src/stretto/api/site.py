"""What stands between a connection and the routes: a log, time-outs, CORS, a prefix and files."""

import asyncio
import logging
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stretto.api.errors import error_response
from stretto.api.guard import Access
from stretto.api.page import page_file
from stretto.api.wire import HttpError

log = logging.getLogger(__name__)

SHUTDOWN = "websocket.shutdown"  # a message beyond ASGI's: finish what is under way, and close


@dataclass(frozen=True)
class Site:
    prefix: str = ""
    page: bool = True
    static_folder: Path | None = None  # takes the place of the page
    timeout: int = 3600  # seconds for which a caller may stall; 0 or less is for ever

    def around(self, routes: ASGIApp, access: Access) -> ASGIApp:
        app = _for_browsers(_mounted(routes, self), access)
        return _logged(_impatient(app, self.timeout) if self.timeout > 0 else app)


def _logged(app: ASGIApp) -> ASGIApp:
    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        started, method = time.perf_counter(), scope.get("method", "WebSocket")
        status: object = "dropped"

        async def sending(message: Message) -> None:
            nonlocal status
            status = 101 if message["type"] == "websocket.accept" else message.get("status", status)
            await send(message)

        try:
            await app(scope, receive, sending)
        finally:
            # Monitors poll all day, and would bury the rest.
            level = logging.DEBUG if method in ("GET", "HEAD", "OPTIONS") else logging.INFO
            path, seconds = quote(scope["path"][:200]), time.perf_counter() - started
            log.log(level, "%s %s %s in %.2f s", method, path, status, seconds)

    return call


def _impatient(app: ASGIApp, seconds: int) -> ASGIApp:
    """Ends a call that stops sending its body or reading its reply. Our own work has no limit."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        clock, has_body = asyncio.get_running_loop().time, False
        is_http = scope["type"] == "http"  # a WebSocket's body has no end

        async def receiving() -> Message:
            nonlocal has_body
            if has_body:
                return await receive()
            try:
                message = await asyncio.wait_for(receive(), seconds)
            except TimeoutError:
                what = "the body stalled" if is_http else "no event came"
                raise HttpError(408, f"{what} for {seconds} s; see --timeout") from None
            has_body = is_http and not message.get("more_body")
            return message

        async def sending(message: Message) -> None:
            patience.reschedule(clock() + seconds)
            await send(message)
            if not patience.expired():
                patience.reschedule(None)

        try:
            async with asyncio.timeout(None) as patience:
                await app(scope, receiving, sending)
        except TimeoutError:
            if not patience.expired():
                raise
            log.warning("a caller read nothing for %d s, and was dropped; see --timeout", seconds)

    return call


def _for_browsers(app: ASGIApp, access: Access) -> ASGIApp:
    """Refuses foreign pages and host names, and tells a browser about the pages that may call."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                reply = MutableHeaders(scope=message)
                reply["Access-Control-Allow-Origin"] = headers["origin"]
                reply["Access-Control-Allow-Credentials"] = "true"
                reply["Vary"] = "Origin"
            await send(message)

        try:
            access.check_browser(headers)
        except HttpError as error:
            return await error_response(error)(scope, receive, send)
        answer = _preflight(headers) if scope.get("method") == "OPTIONS" else app
        return await answer(scope, receive, sending if "origin" in headers else send)

    return call


def _preflight(asked: Headers) -> Response:
    """It carries no key. Headers are named, since to a browser `*` leaves out Authorization."""
    allowed = {
        "Access-Control-Allow-Methods": "GET, POST, DELETE, OPTIONS",
        "Access-Control-Allow-Headers": asked.get("access-control-request-headers", "*"),
        "Access-Control-Max-Age": "600",
    }
    return Response(headers=allowed)


def _mounted(routes: ASGIApp, site: Site) -> ASGIApp:
    prefix, folder = site.prefix, site.static_folder
    files = folder and StaticFiles(directory=folder, html=True)

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        if prefix and not f"{scope['path']}/".startswith(f"{prefix}/"):
            outside = HttpError(404, f"every route starts with {prefix}, as --api-prefix says")
            await error_response(outside)(scope, receive, send)
        elif (files and (file := await _static_file(files, {**scope, "root_path": prefix}))) or (
            site.page and not files and (file := await page_file(scope, prefix))
        ):
            await file(scope, receive, send)
        else:
            await routes({**scope, "path": scope["path"][len(prefix) :] or "/"}, receive, send)

    return call


async def _static_file(files: StaticFiles, scope: Scope) -> Response | None:
    if scope["type"] != "http":
        return None
    try:
        response = await files.get_response(files.get_path(scope), scope)
    except HTTPException:
        return None
    return None if response.status_code == 404 else response  # the folder's own 404.html
