"""The bytes that a request means by a data URI, base64, a URL or a file's name."""

import binascii
import io
import os
import re
import stat
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote, unquote_to_bytes

from stretto.media.errors import MediaError

_SCHEME = re.compile(r"\s{0,64}([a-zA-Z][a-zA-Z0-9+.-]{0,31}):")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_KINDS = "a data URI, base64, an http(s) URL or a file:// URL"


@dataclass(frozen=True)
class MediaPolicy:
    folder: Path | None = None  # that file:// URLs may name files in
    allows_private: bool = False  # addresses, in http(s) URLs


def read_source(source: str, policy: MediaPolicy) -> AbstractContextManager[BinaryIO]:
    """A file that can seek, at its start."""
    if not (match := _SCHEME.match(source)):
        return io.BytesIO(_from_base64(source, f"it is not {_KINDS}"))
    scheme, rest = match[1].lower(), source[match.end() :]
    if scheme == "data":
        return io.BytesIO(_from_data_uri(rest))
    if scheme == "file":
        return _open_inside(policy.folder, rest)
    if scheme in ("http", "https"):
        from stretto.media.fetching import fetch

        return fetch(source.strip(), policy.allows_private)
    raise MediaError(f"{scheme}: URLs are not supported; send {_KINDS}")


def _from_data_uri(rest: str) -> bytes:
    # The media type is often wrong, so only the content says what it is.
    header, comma, content = rest.partition(",")
    if not comma:
        raise MediaError("the data URI has no comma before its content")
    if not header.strip().lower().endswith("base64"):
        return unquote_to_bytes(content.encode(errors="replace"))
    return _from_base64(unquote(content), "the data URI's content is not valid base64")


def _from_base64(text: str, problem: str) -> bytes:
    try:
        digits = text.encode("ascii").translate(_FROM_URL_SAFE, b" \t\r\n").rstrip(b"=")
        return binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
    except ValueError:
        raise MediaError(problem) from None


def _open_inside(folder: Path | None, rest: str) -> BinaryIO:
    """As in llama-server, file://a/b.png is relative to the folder."""
    if folder is None:
        raise MediaError("file:// URLs are off; name the folder that holds them with --media-path")
    name = unquote(re.sub(r"^//(localhost(?=/))?", "", rest))
    try:
        path = Path(os.path.realpath(folder / name))
        # This comes first, so that the reply does not tell which files exist elsewhere.
        if not path.is_relative_to(os.path.realpath(folder)):
            raise MediaError("the file is outside the folder that --media-path names")
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would never return
            raise MediaError(f"{name[:200]!r} under --media-path is not a file")
        return path.open("rb")
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "not a valid name"
        raise MediaError(f"cannot read {name[:200]!r} under --media-path: {reason}") from None
