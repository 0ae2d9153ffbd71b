"""The routes that save slots to files, restore them, and manage those files."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import wraps
from io import BufferedReader
from pathlib import Path

from starlette.responses import Response

from stretto.api.call import Call
from stretto.api.errors import status_of
from stretto.api.wire import HttpError, Json, json_response
from stretto.cache.slot_file import SlotFileError, is_slot_file
from stretto.core.errors import RequestError, StrettoError, UnsupportedError
from stretto.core.replacing import replacing

_LONGEST_NAME = 255  # bytes
# What some file system takes for a path, or treats specially. Drafts begin with a dot.
_UNSAFE_NAME = re.compile(r'^[. ]|[. ]$|\.\.|[/\\:*?"<>|\x00-\x1f\x7f-\x9f\ud800-\udfff]')


def act(call: Call) -> Response:
    _folder(call)
    actions = {"save": _save, "restore": _restore, "erase": _erase}
    slot, slots = call.parameters["id"], call.service.model.settings.parallel
    if not (re.fullmatch("[0-9]{1,9}", slot) and int(slot) < slots):
        raise RequestError("id_slot", f"Invalid slot ID; the slots are 0 to {slots - 1}")
    if not (action := actions.get(call.parameters.get("action", ""))):
        raise RequestError("action", "Invalid action; use save, restore or erase")
    if not call.service.model.layout.causal:
        raise UnsupportedError("this model writes no text, so its slots hold nothing")
    return json_response({"id_slot": int(slot)} | action(call, int(slot)))


def _save(call: Call, slot: int) -> Json:
    path, start = _path(call, "filename"), time.perf_counter()
    try:
        path.parent.mkdir(0o700, exist_ok=True)
        with replacing(path) as file:
            count = call.service.engine.slots.save(call.tenant, slot, file)
            size = file.tell()
    except OSError as error:
        raise StrettoError(f"cannot save the slot: {error.strerror}") from None
    timings = {"save_ms": (time.perf_counter() - start) * 1000}
    return {"filename": path.name, "n_saved": count, "n_written": size, "timings": timings}


def _restore(call: Call, slot: int) -> Json:
    path, start = _path(call, "filename"), time.perf_counter()
    with _opened(path) as file:
        count, computed = call.service.engine.slots.restore(call.tenant, slot, file)
        size = os.fstat(file.fileno()).st_size
    counts = {"n_restored": count, "n_recomputed": computed, "n_read": size}
    timings = {"restore_ms": (time.perf_counter() - start) * 1000}
    return {"filename": path.name, **counts, "timings": timings}


def _erase(call: Call, slot: int) -> Json:
    return {"n_erased": call.service.engine.slots.erase(call.tenant, slot)}


def listing(call: Call) -> Response:
    """The files that this model can restore."""
    entries = []
    for path in sorted(_folder(call).glob("[!.]*")):
        with suppress(RequestError), _opened(path) as file:
            tokens, stat = call.service.engine.slots.read_header(file).tokens, path.stat()
            entries.append(
                {
                    "filename": os.fsencode(path.name).decode(errors="replace"),
                    "filesize": stat.st_size,
                    "mtime": f"{datetime.fromtimestamp(stat.st_mtime):%Y-%m-%d %H:%M:%S}",
                    "token_count": len(tokens),
                    "prompt": call.service.model.tokenizer.decode(tokens),
                }
            )
    return json_response(entries)


def _with_plain_errors(handler: Callable[[Call], Json]) -> Callable[[Call], Response]:
    """As ik_llama.cpp, whose routes these are, writes them."""

    @wraps(handler)
    def respond(call: Call) -> Response:
        try:
            return json_response(handler(call))
        except StrettoError as error:
            return json_response({"error": str(error)}, status_of(error))
        except OSError as error:
            return json_response({"error": f"cannot change the file: {error.strerror}"}, 400)

    return respond


@_with_plain_errors
def delete(call: Call) -> Json:
    (path := _existing(call, "filename")).unlink()
    return {"filename": path.name, "status": "deleted"}


@_with_plain_errors
def rename(call: Call) -> Json:
    new, old = _path(call, "new_filename"), _existing(call, "old_filename")
    if os.path.lexists(new):
        raise HttpError(409, f"new_filename: {new.name!r} exists; delete it first")
    old.rename(new)
    return {"old_filename": old.name, "new_filename": new.name, "status": "renamed"}


def _folder(call: Call) -> Path:
    """Each API key has its own."""
    if not (folder := call.service.serving.slot_folder):
        raise UnsupportedError("to use this route, start the server with --slot-save-path")
    return folder / f"key-{call.tenant}" if call.tenant else folder


def _path(call: Call, field: str) -> Path:
    folder, name = _folder(call), call.fields.get(field)
    if not isinstance(name, str) or not name or _UNSAFE_NAME.search(name):
        raise RequestError(field, "Invalid filename; expected a plain name, without a path")
    if len(name.encode()) > _LONGEST_NAME:
        raise RequestError(field, f"it is longer than the limit of {_LONGEST_NAME} bytes")
    if (folder / name).is_dir():
        raise RequestError(field, f"{name!r} is a folder")
    return folder / name


def _existing(call: Call, field: str) -> Path:
    """The folder may hold other files, which are not ours to touch."""
    if not (path := _path(call, field)).is_file():
        raise HttpError(404, f"{field}: there is no file {path.name!r}")
    with path.open("rb") as file:
        if not is_slot_file(file):
            raise RequestError(field, f"{path.name!r} is not a slot that Stretto has saved")
    return path


@contextmanager
def _opened(path: Path) -> Iterator[BufferedReader]:
    try:
        if not path.is_file():
            raise SlotFileError("does not exist")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise RequestError("filename", f"cannot read {path.name!r}: {error.strerror}") from None
    except SlotFileError as error:
        raise RequestError("filename", f"{path.name!r} {error}") from None
