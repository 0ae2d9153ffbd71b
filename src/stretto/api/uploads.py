"""Multipart forms. A large file goes to a temporary one as it arrives."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from stretto.api.wire import HttpError
from stretto.core.errors import RequestError, first_line

LARGEST_UPLOAD = 4 * 2**30  # as large as a WAV file can be
_MOST_FIELDS = 64


@asynccontextmanager
async def form_of(request: Request) -> AsyncIterator[FormData]:
    form = await _read(request)
    try:
        yield form
    finally:
        await form.close()


async def _read(request: Request) -> FormData:
    too_large = HttpError(413, f"the body is larger than the limit of {LARGEST_UPLOAD >> 30} GiB")
    if int(request.headers.get("content-length", 0)) > LARGEST_UPLOAD:
        raise too_large
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise RequestError("body", "expected multipart/form-data, as from `curl -F file=@NAME`")

    async def chunks() -> AsyncGenerator[bytes, None]:
        size = 0
        async for chunk in request.stream():
            if (size := size + len(chunk)) > LARGEST_UPLOAD:
                raise too_large
            yield chunk

    try:
        parser = MultiPartParser(request.headers, chunks(), max_files=1, max_fields=_MOST_FIELDS)
        return await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise RequestError("body", f"it is not a valid form ({first_line(error)})") from None
    except OSError as error:
        raise HttpError(413, f"the file cannot be held ({error.strerror}); see TMPDIR") from None
