"""A reply's text, as it is written, to reasoning, an answer and calls."""

import re
from dataclasses import dataclass, field
from itertools import groupby

from stretto.chat.parts import Answer, Call, Part, Thought
from stretto.chat.replies.call_reader import CallReader, Tools
from stretto.chat.replies.formats import JSON_IN_TAGS, CallFormat, ReplyStyle
from stretto.chat.replies.json_reader import BLANK
from stretto.chat.replies.recovery import Recovery
from stretto.chat.replies.scanner import Reading, Scanner
from stretto.chat.replies.shapes import as_regex
from stretto.core.code_spans import CodeSpans

_RECENT = 256  # characters, for the sentence that introduces a call


@dataclass(frozen=True)
class Expected:
    """What the prompt has prepared a reply to be."""

    style: ReplyStyle | None = None
    calls: CallFormat = JSON_IN_TAGS
    tools: Tools = field(default_factory=dict)  # those that it may call
    must_call: bool = False
    is_parallel: bool = True
    schema: dict[str, object] | None = None  # of the answer
    is_thinking: bool = False  # the prompt ends inside reasoning
    may_think: bool = True  # it does not end after reasoning, nor inside the answer
    is_begun: bool = False  # it ends in a prefill, so white space that follows is text
    opened_call: str = ""  # the prefill ends with this marker of a call
    recovers: bool = True  # calls in other forms count too


class ReplyParser:
    """Parts never go back, and once joined they are the same at every split of the text."""

    def __init__(self, expected: Expected, *, thinks_aloud: bool = False) -> None:
        """If the model `thinks_aloud`, its reasoning stays in the answer, tags and all."""
        self._expected, self._thinks_aloud = expected, thinks_aloud
        self._scanner = scanner = Scanner()
        self._parts: list[Part] = []
        self._blanks: list[str] = []  # white space is held, since before a tag it is no text
        self._skips_blanks = False
        self._code, self._recent = CodeSpans(), ""
        self._starts_line = self._starts_answer = not expected.is_begun

        calls, tools, style = expected.calls, expected.tools, expected.style
        self._reader = CallReader(scanner, calls, tools, only_declared=not calls.marker)
        self._recovery = Recovery(scanner, calls, tools) if tools and expected.recovers else None
        self._framing = [(s[0], as_regex(s)) for s in style.framing] if style else []
        firsts = "".join(first for first, _ in self._framing)
        firsts += style.start[0] + style.end[0] if style else ""
        firsts += calls.marker[:1] + (self._recovery.firsts if self._recovery else "")
        self._ordinary = re.compile(f"[^\n{re.escape(firsts)}]+")
        scanner.feed(expected.opened_call)
        self._reading = self._reply()

    def feed(self, text: str) -> list[Part]:
        self._scanner.feed(text)
        return self._read()

    def finish(self, complete: bool) -> list[Part]:
        """`complete` is False if a limit cut the reply; the last call then stays unfinished."""
        self._scanner.has_ended, self._scanner.was_cut = True, not complete
        return self._read()

    def _read(self) -> list[Part]:
        next(self._reading, None)
        parts = joined(self._parts)
        self._parts.clear()
        return parts

    def _reply(self) -> Reading[None]:
        scanner, expected, style = self._scanner, self._expected, self._expected.style
        may_think = expected.may_think
        if style and expected.is_thinking:
            yield from self._reasoning(style, is_begun=expected.is_begun)
            may_think = False
        while character := (yield from scanner.peek()):
            if (yield from self._blank()):
                continue
            can_start = style and (style.resume or (may_think and self._starts_answer))
            if style and can_start and (yield from scanner.take(re.escape(style.start))):
                yield from self._reasoning(style, is_begun=False)
                may_think = False
            elif not ((yield from self._frame(character)) or (yield from self._calls(character))):
                yield from self._text(Answer)
        self._parts.append(Answer("".join(self._blanks)))

    def _reasoning(self, style: ReplyStyle, *, is_begun: bool) -> Reading[None]:
        scanner, aloud = self._scanner, self._thinks_aloud
        kind = Answer if aloud else Thought
        if aloud and not is_begun:
            self._write(Answer, style.start)
        self._drop_blanks(and_following=not (aloud or is_begun))
        self._starts_answer = False
        while character := (yield from scanner.peek()):
            if (yield from self._blank()):
                continue
            if character == style.end[0] and (yield from scanner.take(re.escape(style.end))):
                if aloud:
                    self._write(Answer, style.end)
                break
            yield from self._text(kind, is_thought=True)
        self._drop_blanks(and_following=not aloud)
        self._starts_line = self._starts_answer = True
        self._code, self._recent = CodeSpans(), ""

    def _blank(self) -> Reading[bool]:
        if blank := (yield from self._scanner.take_some(BLANK)):
            self._starts_line |= "\n" in blank
            self._note(blank)
            if not self._skips_blanks:
                self._blanks.append(blank)
        return bool(blank)

    def _frame(self, character: str) -> Reading[bool]:
        for first, pattern in self._framing:
            if first == character and (yield from self._scanner.take(pattern)):
                return True
        return False

    def _calls(self, character: str) -> Reading[bool]:
        expected = self._expected
        marker = expected.calls.marker
        is_due = self._starts_answer or expected.must_call
        if not (expected.tools and (character == marker[0] if marker else is_due)):
            return False
        if expected.schema and not self._starts_answer:  # a marker in a JSON string is text
            return False
        if self._code.is_open:  # recovery still finds a call that ends the reply
            return False
        if (yield from self._reader.read(self._parts.append)) is None:
            self._reader.drop_unfinished()
            return not (yield from self._scanner.peek())
        self._drop_blanks(and_following=True)
        self._starts_line, self._starts_answer = True, False
        return True

    def _text(self, kind: type[Answer | Thought], *, is_thought: bool = False) -> Reading[None]:
        """Some text, unless it turns out to be a call that ends the reply."""
        scanner, recovery, text = self._scanner, self._recovery, ""
        if recovery and not (self._expected.schema and not is_thought):
            may_begin = self._starts_line or (yield from scanner.peek()) in recovery.firsts
            if may_begin:
                found = yield from recovery.read(
                    starts_line=self._starts_line,
                    starts_answer=self._starts_answer,
                    is_in_code=self._code.is_open,
                    after="" if is_thought else self._recent,
                )
                if isinstance(found, list):
                    self._drop_blanks(and_following=True)
                    self._parts += found if self._expected.is_parallel else joined(found)[:2]
                    return
                text = found
        self._write(
            kind, text or (yield from scanner.take_some(self._ordinary)) or scanner.take_one()
        )

    def _write(self, kind: type[Answer | Thought], text: str) -> None:
        self._note(text)
        shown = text.rstrip(" \t\r\n")
        self._parts.append(kind("".join(self._blanks) + shown))
        self._blanks = [text[len(shown) :]]
        self._starts_line = "\n" in self._blanks[0]
        self._skips_blanks = self._starts_answer = False

    def _note(self, text: str) -> None:
        self._code, self._recent = self._code.after(text), (self._recent + text)[-_RECENT:]

    def _drop_blanks(self, *, and_following: bool) -> None:
        self._blanks, self._skips_blanks = [], and_following


def joined(parts: list[Part]) -> list[Part]:
    """Neighbours of one kind as one part, and no empty ones."""
    merged: list[Part] = []
    for kind, group in groupby((part for part in parts if part[0]), type):
        texts = [part[0] for part in group]
        merged += map(kind, texts if kind is Call else ["".join(texts)])
    return merged
