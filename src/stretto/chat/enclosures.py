"""A conversation's media, on their way through the template.

Each is a sentinel in its message's text, so every repair keeps it in its place. A template that
shows media gets a typed part instead, and the mark that it prints becomes the sentinel again.
"""

import re
import secrets
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress

from stretto.chat.attachments import Prepared
from stretto.chat.habits import Entry, Habits, empty_part
from stretto.core.errors import RequestError


class Enclosures:
    def __init__(self) -> None:
        self._media: list[Prepared] = []
        # No text can guess it, and no filter or JSON changes it.
        self._stem = f"@{secrets.randbits(96)}-"

    def sentinel(self, prepared: Prepared) -> str:
        self._media.append(prepared)
        return f"{self._stem}{len(self._media) - 1}@"

    def pieces(self, text: str) -> list[str | Prepared]:
        return [self._media[p] if isinstance(p, int) else p for p in self._split(text)]

    def shown(self, text: str, stand_in: str) -> str:
        return "".join(stand_in if isinstance(p, int) else p for p in self._split(text))

    def rendered(
        self, entries: list[Entry], habits: Habits, render: Callable[[list[Entry]], str]
    ) -> str:
        """With a sentinel wherever a medium belongs."""
        expected: defaultdict[str, deque[int]] = defaultdict(deque)  # by their marks
        typed = [self._typed(entry, habits, expected) for entry in entries] if self._media else []
        if expected:
            with suppress(RequestError):
                texts = habits.marks.split(render(typed))
                # A mark does not say whose it is, so it takes exactly one for each.
                if sorted(texts[1::2]) == sorted(m for m, own in expected.items() for _ in own):
                    texts[1::2] = (f"{self._stem}{expected[m].popleft()}@" for m in texts[1::2])
                    return "".join(texts)
        return render(entries)

    def _typed(self, entry: Entry, habits: Habits, expected: dict[str, deque[int]]) -> Entry:
        content = entry["content"] or ""
        pieces = self._split(content if isinstance(content, str) else content[0]["text"])
        numbers = [piece for piece in pieces if isinstance(piece, int)]
        forms = {n: habits.media_part(entry["role"], self._media[n].kind) for n in numbers}
        if not forms or not all(forms.values()):
            return entry
        parts = []
        for piece in pieces:
            if isinstance(piece, str):
                parts.append({"type": "text", "text": piece})
            elif form := forms[piece]:
                parts.append(empty_part(form.type))
                expected[form.mark].append(piece)
        return entry | {"content": parts}

    def _split(self, text: str) -> list[str | int]:
        first, *others = text.split(self._stem)
        pieces: list[str | int] = [first]
        for other in others:
            if found := re.match("([0-9]+)@", other):  # unless a template has cut it short
                pieces += int(found[1]), other[found.end() :]
            else:
                pieces.append(other)
        return [piece for piece in pieces if piece != ""]
