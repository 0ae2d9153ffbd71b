"""The web page's files. They need no key: the page asks for one when a route refuses it."""

from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

FOLDER = Path(__file__).parents[1] / "web"

_ASSETS = "/web/"
# Even if a reply did become markup, it could run nothing and reach no other host.
_POLICY = (
    "default-src 'self'",
    "object-src 'none'",
    "img-src 'self' data:",
    "media-src data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",  # or after an upgrade, a browser would mix old and new modules
}
_FILES = StaticFiles(directory=FOLDER, check_dir=False)


async def page_file(scope: Scope, prefix: str) -> Response | None:
    """None if the request is for something else."""
    path = scope["path"].removeprefix(prefix)
    if scope.get("method") not in ("GET", "HEAD"):
        return None
    if not path:  # the page's links are relative
        return RedirectResponse(f"./{prefix.rpartition('/')[2]}/")
    if path != "/" and not path.startswith(_ASSETS):
        return None
    name = "index.html" if path == "/" else path.removeprefix(_ASSETS)
    try:
        response = await _FILES.get_response(name, scope)
    except HTTPException:
        return None
    response.headers.update(_HEADERS)
    return response
