"""Control-token text in a request must stay text, so it crosses the template in disguise."""

import json
import re
from collections.abc import Collection, Iterable
from typing import Any

from stretto.core.text import well_formed
from stretto.weights.tokenizer import any_of

# A disguise is a number between two private-use characters, the first of which is disguised too.
_OPEN, _CLOSE = "\U000f7e00", "\U000f7e01"
# Some templates write JSON in ASCII.
_ESCAPED_OPEN, _ESCAPED_CLOSE = (re.escape(json.dumps(mark)[1:-1]) for mark in (_OPEN, _CLOSE))
_DISGUISE = re.compile(f"{_OPEN}([0-9]+){_CLOSE}|{_ESCAPED_OPEN}([0-9]+){_ESCAPED_CLOSE}")


class Disguise:
    def __init__(self, control_texts: Iterable[str]) -> None:
        reserved = [_OPEN, *control_texts]
        self._reserved = any_of(reserved)
        self._originals = {str(number): text for number, text in enumerate(reserved)}
        self._disguises = {text: _OPEN + n + _CLOSE for n, text in self._originals.items()}

    def hide(self, value: Any, spared: Collection[str] = ()) -> Any:
        """A JSON value, with every control token in its texts disguised, except those spared."""
        if isinstance(value, str):
            return self._reserved.sub(
                lambda found: found[0] if found[0] in spared else self._disguises[found[0]],
                well_formed(value),
            )
        if isinstance(value, list | tuple):
            return [self.hide(item) for item in value]
        if isinstance(value, dict):
            return {self.hide(key): self.hide(item) for key, item in value.items()}
        return value

    def reveal(self, text: str) -> str:
        return _DISGUISE.sub(self._original, text)

    def _original(self, found: re.Match[str]) -> str:
        if (original := self._originals.get(found[1] or found[2])) is None:
            return found[0]
        return original if found[1] else json.dumps(original)[1:-1]
