"""`stretto chat`"""

import contextlib
import io
import re
import shlex
import sys
import time
from pathlib import Path
from typing import Any

from rich.console import Console

from stretto.chat.attachments import NEEDS_PROJECTOR
from stretto.chat.media_reader import MediaReader, limitation
from stretto.cli.flags.parser import Given
from stretto.cli.service import prepare_service
from stretto.core.display import without_controls
from stretto.core.errors import ContextExceededError, RequestError
from stretto.core.folders import local_path
from stretto.llm import OpenModel

_HELP = "/clear starts over, /exit or Ctrl-D leaves, Ctrl-C stops a reply, and \\ continues a line."
_ATTACH = re.compile(r"/(image|video|audio)(?:\s+(.*))?", re.DOTALL)
_LARGEST_KEPT = 64 * 2**20


def run(given: Given) -> None:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (gives input() its line editing and history)

    load_service, system = prepare_service(given), given.get("system_message")
    for stream in sys.stdin, sys.stdout:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    opening = [{"role": "system", "content": system}] if system else []
    notes = Console(stderr=True, style="dim", highlight=False, markup=False, soft_wrap=True)
    with OpenModel(service := load_service()) as llm:
        kinds = service.media.kinds if service.media else ()
        notes.print(help_text := f"{_HELP}\n{_media_help(kinds)}" if kinds else _HELP)
        messages: list[Any] = opening
        attached: list[Any] = []
        while (text := _read_message()) not in (None, "/exit"):
            try:
                if text == "/clear":
                    messages, attached = opening, []
                elif text == "/help":
                    notes.print(help_text)
                elif command := _ATTACH.fullmatch(text):
                    attached.append(_attachment(service.media, command[1], command[2]))
                    notes.print(f"the {command[1]} will go with the next message")
                elif text:
                    asked = [*messages, {"role": "user", "content": [*attached, text]}]
                    attached = []
                    answer = _answer(llm, asked, notes)
                    messages = [*asked, {"role": "assistant", "content": answer}]
            except ContextExceededError as error:
                notes.print(f"{error}, or start over with /clear")
            except RequestError as error:
                notes.print(str(error))


def _attachment(media: MediaReader | None, kind: str, typed: str | None) -> dict[str, Any]:
    if not media or kind not in media.kinds:
        raise RequestError(None, f"{limitation(media)}; {NEEDS_PROJECTOR}")
    if not typed:
        raise RequestError(None, _media_help(media.kinds))
    return {"type": kind, kind: _source(typed)}


def _media_help(kinds: tuple[str, ...]) -> str:
    *others, last = (f"/{kind} PATH" for kind in kinds)
    commands = f"{', '.join(others)} and {last} add" if others else f"{last} adds"
    return f"{commands} a file to the next message."


def _source(typed: str) -> str | bytes | Path:
    """A path as it is, or quoted as a terminal does for a file that is dropped on it; or a URL."""
    if re.match("(https?|file|data):", typed):
        return typed
    names = [typed]
    with contextlib.suppress(ValueError):
        names.append(" ".join(shlex.split(typed)))
    try:
        for path in map(local_path, names):
            if path.is_file():  # kept as it is now, since a new screenshot may take its name
                return path.read_bytes() if path.stat().st_size <= _LARGEST_KEPT else path
    except OSError as error:
        raise RequestError(None, f"cannot read {names[-1]}: {error.strerror}") from None
    raise RequestError(None, f"{names[-1]} is not a file")


def _read_message() -> str | None:
    """None at the end of the input."""
    first, further = ("> ", "  ") if sys.stdin.isatty() else ("", "")
    try:
        text = input(first)
        while text.endswith("\\"):
            text = f"{text[:-1]}\n{input(further)}"
    except EOFError:
        return None
    except KeyboardInterrupt:
        if not sys.stdin.isatty():
            raise
        print("\n(Ctrl-D leaves)")
        return ""
    return text.strip()


def _answer(llm: OpenModel, messages: list[Any], notes: Console) -> str:
    reply, text, started = llm.chat(messages), "", 0.0
    try:
        for piece in reply:
            text, started = text + piece, started or time.perf_counter()
            print(without_controls(piece), end="", flush=True)
    except KeyboardInterrupt:
        reply.cancel()
        print()
        return text
    print(flush=True)
    if started and (steps := len(reply.tokens) - 1):
        rate = steps / (time.perf_counter() - started)
        notes.print(f"{rate:.0f} tokens/s, {reply.cached_tokens} of {reply.prompt_tokens} cached")
    if reply.lossy:
        notes.print(f"this reply may differ because of {', '.join(reply.lossy)}".replace("_", " "))
    return text
