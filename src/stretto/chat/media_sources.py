"""Opens what an attachment names. The library's user may give more than a remote caller."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

from stretto.core.errors import first_line
from stretto.media.errors import MediaError
from stretto.media.sources import MediaPolicy, read_source

_URL = re.compile(r"\s*https?:", re.IGNORECASE)
_FILE = re.compile(r"\s*file:(?://(?:localhost(?=/))?)?", re.IGNORECASE)
_DATA = re.compile(r"\s*data:", re.IGNORECASE)
_LONGEST_PATH = 4096


def is_url(source: Any) -> bool:
    return isinstance(source, str) and bool(_URL.match(source))


def is_inline(source: Any) -> bool:
    """The text is the content itself, and not its address."""
    return isinstance(source, str) and not (_URL.match(source) or _FILE.match(source))


def path_in(text: str) -> Path | None:
    """Base64 has no dot, and is seldom the name of a file."""
    if scheme := _FILE.match(text):
        return Path(unquote(text[scheme.end() :]))
    if len(text) > _LONGEST_PATH or _URL.match(text) or _DATA.match(text):
        return None
    is_path = "." in text or text.startswith("~") or os.path.exists(text)  # noqa: PTH110 (never raises)
    return Path(text) if is_path else None


def open_source(
    source: Any, policy: MediaPolicy, *, is_local: bool
) -> AbstractContextManager[BinaryIO]:
    if isinstance(source, str) and source:
        return read_source(source, policy)
    if not is_local:
        raise MediaError("expected a URL or base64 data")
    if isinstance(source, os.PathLike):
        return _local_file(Path(os.path.expanduser(source)))  # noqa: PTH111 (never raises)
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if hasattr(source, "getexif"):
        return _as_png(source)
    raise MediaError("expected a URL, base64 data, a path, bytes or a PIL image")


@contextmanager
def _local_file(path: Path) -> Iterator[BinaryIO]:
    try:
        if path.exists() and not path.is_file():  # a pipe or a device might never end
            raise MediaError(f"{path} is not a file")
        file = path.open("rb")
    except (OSError, ValueError) as error:
        raise MediaError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    with file:
        yield file


def _as_png(image: Any) -> io.BytesIO:
    """So that a PIL image takes the same way as a file. It is not compressed."""
    data = io.BytesIO()
    try:
        exif = image.getexif()
        if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        image.save(data, "PNG", compress_level=0, exif=exif)
    except (OSError, ValueError, SystemError) as error:
        raise MediaError(f"the PIL image cannot be read ({first_line(error)})") from None
    data.seek(0)
    return data
