"""A model's JSON, passed on as it arrives. What is passed on is valid, whatever was written."""

import math
import re
import sys
from collections.abc import Callable

from stretto.chat.replies.formats import to_json
from stretto.chat.replies.scanner import AHEAD, Reading, Scanner

Write = Callable[[str], object]

DEEPEST = 64
BLANK = re.compile(r"[ \t\r\n]+")
_PLAIN = re.compile(r'[^"\\\x00-\x1f]+')
_HEX = "[0-9a-fA-F]"
_PAIR = rf"[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_ESCAPE = rf'\\(?:["\\/bfnrt]|u(?:[0-9a-cefA-CEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}|{_PAIR}))'
_LONE_SURROGATE = rf"\\u[dD]{_HEX}{{3}}"
_WORD = re.compile(r"[\w.+-]+")
_BARE_KEY = re.compile(r"[^:,{}<\n]+")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_CONSTANTS = {"true": "true", "false": "false", "null": "null"}
_CONSTANTS |= {"True": "true", "False": "false", "None": "null"}
_CLOSERS = {"{": "}", "[": "]"}


def scalar(word: str) -> str | None:
    """As JSON, if it is a number or a constant. Templates teach Python's constants too."""
    if not _NUMBER.fullmatch(word):
        return _CONSTANTS.get(word)
    number = float(word)  # a grammar allows 1e999, which most readers of JSON do not
    return word if math.isfinite(number) else repr(math.copysign(sys.float_info.max, number))


def escaped(text: str) -> str:
    return to_json(text)[1:-1]


def read_raw(scanner: Scanner, firsts: str, ending: str, write: Write) -> Reading[bool]:
    """Text up to the regex `ending`, which begins with one of `firsts`. False if it never comes."""
    ordinary = re.compile(f"[^{re.escape(firsts)}]+")
    while True:
        while piece := (yield from scanner.take_some(ordinary)):
            write(piece)
        if (yield from scanner.take(ending)):
            return True
        if scanner.has_ended:  # a reply may end where more was expected after the ending
            if (yield from scanner.take(ending.partition(AHEAD)[0] + r"\s*\Z")):
                return True
            if scanner.was_cut:
                scanner.drop_unfinished(ending)
            if not (yield from scanner.peek()):
                return False
        write(scanner.take_one())


class JsonReader:
    """With a `quote`, keys may be bare, and strings may be raw between two of it."""

    def __init__(self, scanner: Scanner, write: Write, quote: str = "") -> None:
        self._scanner, self._write, self._quote = scanner, write, quote
        self._closers: list[str] = []
        self._held = ""  # a comma and a key are passed on only when their value begins

    def read(self) -> Reading[bool]:
        """The object or array that comes next. If it is broken, it is closed there: False."""
        is_whole = yield from self._containers()
        if self._scanner.was_cut and self._quote:
            self._scanner.drop_unfinished(re.escape(self._quote))
        elif not self._scanner.was_cut:
            self._write("".join(reversed(self._closers)))
        return is_whole

    def _containers(self) -> Reading[bool]:
        scanner, closers = self._scanner, self._closers
        self._open()
        follows_value = False
        while closers:
            blank = yield from scanner.take_all(BLANK)
            character = yield from scanner.peek()
            if character == closers[-1]:
                self._held, follows_value = "", True
                self._write(blank + closers.pop())
                scanner.take_one()
            elif follows_value:
                if character != ",":
                    return False
                self._held, follows_value = blank + scanner.take_one(), False
            else:
                self._held += blank
                depth = len(closers)
                if closers[-1] == "}" and not (yield from self._key()):
                    return False
                if not (yield from self._value()):
                    return False
                follows_value = len(closers) == depth
        return True

    def _key(self) -> Reading[bool]:
        pieces: list[str] = []
        if (yield from self._string(pieces.append)) is None:
            if not self._quote or not (bare := (yield from self._scanner.take_all(_BARE_KEY))):
                return False
            pieces.append(to_json(bare.strip()))
        yield from self._scanner.take_all(BLANK)
        if not (yield from self._scanner.take(":")):
            return False
        self._held += "".join(pieces) + ":" + (yield from self._scanner.take_all(BLANK))
        return True

    def _value(self) -> Reading[bool]:
        if (yield from self._scanner.peek()) in _CLOSERS:
            if has_room := len(self._closers) < DEEPEST:
                self._open()
            return has_room
        if (is_whole := (yield from self._string(self._release))) is not None:
            return is_whole
        if text := scalar((yield from self._scanner.take_all(_WORD))):
            self._release(text)
        return bool(text)

    def _string(self, write: Write) -> Reading[bool | None]:
        """None if no string begins here."""
        scanner, quote = self._scanner, re.escape(self._quote)
        if quote and (yield from scanner.take(quote)):
            write('"')
            is_whole = yield from read_raw(
                scanner, self._quote[0], quote, lambda piece: write(escaped(piece))
            )
        elif (yield from scanner.peek()) == '"':
            write(scanner.take_one())
            while (character := (yield from scanner.peek())) not in ('"', ""):
                if piece := (yield from scanner.take_some(_PLAIN)):
                    write(piece)
                elif character == "\\" and (found := (yield from scanner.take(_ESCAPE))):
                    write(found[0])
                elif character == "\\" and (yield from scanner.take(_LONE_SURROGATE)):
                    write("\ufffd")
                else:
                    write(escaped(scanner.take_one()))
            is_whole = bool(scanner.take_one())
        else:
            return None
        if is_whole or not scanner.was_cut:
            write('"')
        return is_whole

    def _open(self) -> None:
        opener = self._scanner.take_one()
        self._closers.append(_CLOSERS[opener])
        self._release(opener)

    def _release(self, text: str) -> None:
        self._write(self._held + text)
        self._held = ""
