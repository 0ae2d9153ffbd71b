"""A request's body, held until its model is known and ready."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO, cast

from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.datastructures import Headers, UploadFile
from starlette.requests import Request
from starlette.types import Message

from stretto.api.exchange import off_loop
from stretto.api.uploads import LARGEST_UPLOAD
from stretto.api.wire import LARGEST_BODY_WITH_MEDIA, HttpError, decode_json
from stretto.core.errors import RequestError, first_line

_CHUNK = 2**18
_LONGEST_NAME = 1024
_MOST_PARTS = 128


class Body:
    def __init__(self, file: UploadFile, headers: Headers, is_upload: bool) -> None:
        self._file, self._headers, self._is_upload = file, headers, is_upload

    async def model(self) -> Any:
        """Its field of that name, if it has one."""
        if not self._file.size:
            return None
        await self._file.seek(0)
        find = _model_in_form if self._is_upload else _model_in_json
        return await off_loop(lambda: find(self._file.file, self._headers))

    async def messages(self) -> AsyncIterator[Message]:
        """Only once: the model then has its own copy."""
        await self._file.seek(0)
        while len(chunk := await self._file.read(_CHUNK)) == _CHUNK:
            yield {"type": "http.request", "body": chunk, "more_body": True}
        await self._file.close()
        yield {"type": "http.request", "body": chunk}


@asynccontextmanager
async def body_of(request: Request, *, is_upload: bool) -> AsyncIterator[Body]:
    """A large upload goes to a temporary file, as its `model` may come last."""
    limit = LARGEST_UPLOAD if is_upload else LARGEST_BODY_WITH_MEDIA
    words = f"{limit >> 30} GiB" if is_upload else f"{limit >> 20} MiB"
    too_large = HttpError(413, f"the body is larger than the limit of {words}")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    with SpooledTemporaryFile(_CHUNK if is_upload else limit) as spool:
        file = UploadFile(cast(BinaryIO, spool), size=0)
        try:
            async for chunk in request.stream():
                if (file.size or 0) + len(chunk) > limit:
                    raise too_large
                await file.write(chunk)
        except OSError as error:
            problem = f"the file cannot be held ({error.strerror}); see TMPDIR"
            raise HttpError(413, problem) from None
        yield Body(file, request.headers, is_upload)


def _model_in_json(file: IO[bytes], headers: Headers) -> Any:
    value = decode_json(file.read(), headers.get("content-encoding", ""), LARGEST_BODY_WITH_MEDIA)
    return value.get("model") if isinstance(value, dict) else None


def _model_in_form(file: IO[bytes], headers: Headers) -> str | None:
    kind, options = parse_options_header(headers.get("content-type", ""))
    if kind.lower() != b"multipart/form-data" or b"boundary" not in options:
        raise RequestError("body", "expected multipart/form-data, as from `curl -F file=@NAME`")
    try:
        search = _FormSearch(options[b"boundary"])
        while search.found is None and (chunk := file.read(_CHUNK)):
            search.parser.write(chunk)
    except ValueError as error:
        raise RequestError("body", f"it is not a valid form ({first_line(error)})") from None
    return search.found


class _FormSearch:
    """Looks for the field `model`, and keeps nothing else."""

    def __init__(self, boundary: bytes) -> None:
        self.found: str | None = None
        self._header, self._value = bytearray(), bytearray()
        self._parts, self._is_model = 0, False
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_value": lambda data, start, end: self._header.extend(data[start:end]),
                "on_header_end": self._on_header,
                "on_part_data": self._on_data,
                "on_part_end": self._on_end,
            },
        )

    def _on_header(self) -> None:
        kind, options = parse_options_header(bytes(self._header))
        self._is_model |= kind.lower() == b"form-data" and options.get(b"name") == b"model"
        self._header.clear()

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        if self._is_model and len(self._value) < _LONGEST_NAME:
            self._value += data[start:end]

    def _on_end(self) -> None:
        if self._is_model and self.found is None:
            self.found = self._value.decode(errors="replace")
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise ValueError("it has too many fields")
