"""A GGUF at a plain URL."""

import hashlib
import logging
import os
from pathlib import Path, PurePosixPath
from typing import BinaryIO
from urllib.parse import unquote, urlsplit

from stretto.core.errors import ModelError, first_line
from stretto.core.progress import progress_bar
from stretto.weights.gguf_header import MAGIC
from stretto.weights.hub import Remote
from stretto.weights.model_file import shard_names

log = logging.getLogger(__name__)


def file_name(url: str) -> str:
    try:
        address = urlsplit(url)
    except ValueError:
        address = urlsplit("")
    if address.scheme not in ("http", "https") or not address.hostname:
        raise ModelError("the model's URL must be like https://HOST/FILE; for a local file, use -m")
    name = PurePosixPath(unquote(address.path).replace("\0", "")).name
    return name if name.strip(".") else "model.gguf"


def download_model(url: str, target: Path, remote: Remote) -> Path:
    """Fetches the parts that are not there yet."""
    address = urlsplit(url)
    sources, names = shard_names(address.path), shard_names(target.name)
    if len(sources) != len(names):
        raise ModelError(f"a split model must keep its numbers, so name it {file_name(url)}")
    for source, name in zip(sources, names, strict=True):
        if not (part := target.with_name(name)).exists():
            remote.require_network(_shown(source_url := address._replace(path=source).geturl()))
            download_file(source_url, part, _authorization(source_url, remote))
    return target


def download_file(url: str, target: Path, headers: dict[str, str], sha256: str = "") -> None:
    log.info("downloading %s", shown := _shown(url))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{os.getpid()}.partial")
    try:
        with partial.open("w+b") as file:
            _fetch(url, shown, file, headers)
            file.seek(0)
            if file.read(len(MAGIC)) != MAGIC:
                raise ModelError(f"{shown} is not a GGUF file; give the address of the raw file")
        if sha256:
            with partial.open("rb") as written:
                if hashlib.file_digest(written, "sha256").hexdigest() != sha256:
                    raise ModelError(f"{shown} does not match its checksum; try again")
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _shown(url: str) -> str:
    address = urlsplit(url)  # the rest of it may be secret
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"


def _fetch(url: str, shown: str, file: BinaryIO, headers: dict[str, str]) -> None:
    import httpx2

    try:
        with httpx2.stream("GET", url, headers=headers, follow_redirects=True, timeout=60) as reply:
            if reply.status_code != 200:
                raise ModelError(f"{shown} answers {reply.status_code}; check the address")
            with progress_bar("downloading", int(reply.headers.get("content-length", 0))) as bar:
                for chunk in reply.iter_bytes():
                    bar.update(file.write(chunk))
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
        raise ModelError(f"cannot download {shown} ({first_line(error)}); try again") from None


def _authorization(url: str, remote: Remote) -> dict[str, str]:
    """A token that comes from the environment is the Hub's, and no other host may see it."""
    from huggingface_hub import constants, get_token

    on_hub = urlsplit(url)[:2] == urlsplit(constants.ENDPOINT)[:2]
    token = remote.token or (get_token() if on_hub else None)
    return {"Authorization": f"Bearer {token}"} if token else {}
