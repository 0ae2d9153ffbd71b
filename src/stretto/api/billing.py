"""Claude Code changes a line of its system prompt with every request, which would defeat the cache.

Proxies carry that line into the other dialects too.
"""

import re
from collections.abc import Iterator
from typing import Any

BILLING = re.compile(r"^[ \t]*x-anthropic-billing-header:[^\n]*\n*", re.MULTILINE)


def unbilled(messages: list[Any]) -> Iterator[Any]:
    """A message or a part that holds only that line is left out."""
    for message in messages:
        match message:
            case {"role": "system" | "developer", "content": str() | list() as given} if given:
                if kept := BILLING.sub("", given) if isinstance(given, str) else [*_parts(given)]:
                    yield message | {"content": kept}
            case _:
                yield message


def _parts(parts: list[Any]) -> Iterator[Any]:
    for part in parts:
        match part:
            case {"text": str(text)} if BILLING.search(text):
                if rest := BILLING.sub("", text):
                    yield part | {"text": rest}
            case _:
                yield part
