"""`stretto chat`"""

import contextlib
import io
import re
import sys
import time
from typing import Any

from rich.console import Console

from stretto.cli.flags.parser import Given
from stretto.cli.service import prepare_service
from stretto.core.errors import ContextExceededError, RequestError
from stretto.llm import OpenModel

_HELP = "/clear starts over, /exit or Ctrl-D leaves, Ctrl-C stops a reply, and \\ continues a line."
_TERMINAL_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def run(given: Given) -> None:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (gives input() its line editing and history)

    load_service, system = prepare_service(given), given.get("system_message")
    for stream in sys.stdin, sys.stdout:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    opening = [{"role": "system", "content": system}] if system else []
    notes = Console(stderr=True, style="dim", highlight=False, markup=False, soft_wrap=True)
    with OpenModel(load_service()) as llm:
        notes.print(_HELP)
        messages = opening
        while (text := _read_message()) not in (None, "/exit"):
            if text == "/clear":
                messages = opening
            elif text == "/help":
                notes.print(_HELP)
            elif text:
                asked = [*messages, {"role": "user", "content": text}]
                try:
                    answer = _answer(llm, asked, notes)
                    messages = [*asked, {"role": "assistant", "content": answer}]
                except ContextExceededError as error:
                    notes.print(f"{error}, or start over with /clear")
                except RequestError as error:
                    notes.print(str(error))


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
            print(_TERMINAL_CONTROLS.sub("", piece), end="", flush=True)
    except KeyboardInterrupt:
        reply.cancel()
        print()
        return text
    print(flush=True)
    if started and (steps := len(reply.tokens) - 1):
        rate = steps / (time.perf_counter() - started)
        notes.print(f"{rate:.0f} tokens/s, {reply.cached_tokens} of {reply.prompt_tokens} cached")
    return text
