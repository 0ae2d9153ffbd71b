"""What a template accepts and shows, found by rendering small conversations with it."""

import re
from collections import Counter
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from stretto.chat.parts import Arguments, Call
from stretto.chat.replies.formats import (
    CALL_FORMATS,
    JSON_IN_TAGS,
    REPLY_STYLES,
    CallFormat,
    ReplyStyle,
    to_json,
)
from stretto.chat.replies.parser import Expected, ReplyParser
from stretto.chat.replies.values import json_object
from stretto.chat.template import ChatTemplate
from stretto.core.errors import StrettoError

Entry = dict[str, Any]  # a message, as a template takes it

_A, _B, _C, _D, _E = (f"zq8{number}probe" for number in range(5))
_FIRST, _SECOND, _DESCRIPTION, _RESULT = "zq_first", "zq_second", "zq91probe", "zq92probe"
_TEXT = "zq93 probe"
_ARGUMENTS = {"count": 7, "text": _TEXT}
_PARAMETERS = {
    "type": "object",
    "properties": {
        "count": {"type": "integer", "description": "A number"},
        "text": {"type": "string", "description": "A text"},
    },
    "required": ["count", "text"],
}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": _DESCRIPTION, "parameters": _PARAMETERS},
    }
    for name in (_FIRST, _SECOND)
]
_SHORT_ID, _LONG_ID = "call0000", "call_0123456789abcdefghijklmnopqrstu"


def user(content: str) -> Entry:
    return {"role": "user", "content": content}


def assistant(content: str | None, **more: Any) -> Entry:
    return {"role": "assistant", "content": content, **more}


def system(content: str) -> Entry:
    return {"role": "system", "content": content}


def with_parts(message: Entry) -> Entry:
    return message | {"content": [{"type": "text", "text": message["content"] or ""}]}


class MediaPart(NamedTuple):
    type: str
    mark: str  # what the template prints for it


def empty_part(type_: str) -> Entry:
    """Qwen2-Audio's template looks for the key, and not at the type."""
    return {"type": type_, "audio": ""} if type_ == "audio" else {"type": type_}


class Habits:
    """Each is found when a conversation first needs it, since a template may be slow."""

    def __init__(
        self, template: ChatTemplate, marks: re.Pattern[str], *, with_tools: bool = False
    ) -> None:
        """`marks` finds what the family's templates print for a medium."""
        self.template, self._with_tools, self.marks = template, with_tools, marks
        self._media_parts: dict[tuple[str, str], MediaPart | None] = {}

    @cached_property
    def style(self) -> ReplyStyle | None:
        source = self.template.source
        return next((style for sign, style in REPLY_STYLES.items() if sign in source), None)

    @cached_property
    def wants_parts(self) -> bool:
        """It shows content only if that is a list."""
        return _A not in self._render([user(_A)]) and _A in self._render([with_parts(user(_A))])

    @cached_property
    def call_format(self) -> CallFormat | None:
        """None if it has no format that we can read."""
        if rendered := self._native_calls[0]:
            return next((form for form in CALL_FORMATS if _reads(form, rendered)), None)
        source = self.template.source
        return next((form for form in CALL_FORMATS if form.marker and form.marker in source), None)

    @property
    def calls(self) -> CallFormat:
        return self.call_format or JSON_IN_TAGS

    @cached_property
    def lists_tools(self) -> bool:
        return bool(self.call_format) and _DESCRIPTION in self._probe([user(_A)], _TOOLS)

    @property
    def renders_calls(self) -> bool:
        return bool(self._native_calls[0] and self.call_format)

    @property
    def wants_argument_text(self) -> bool:
        return self._native_calls[1]

    @property
    def no_content(self) -> str | None:
        """The content of a message that has only calls."""
        return self._native_calls[2]

    @cached_property
    def renders_results(self) -> bool:
        """A template without tools may print any role, but its model cannot read that."""
        if self.renders_calls:
            return self._shows([user(_A), *self._exchange()], _RESULT)
        return self.lists_tools and self._shows([user(_A), *self._exchange(_B)], _B, _RESULT)

    @cached_property
    def renders_parallel_calls(self) -> bool:
        exchange = self._exchange(names=(_FIRST, _SECOND))
        return _SECOND in self._shown([user(_A), *exchange]).rpartition(_A)[2]

    @cached_property
    def takes_any_id(self) -> bool:
        return self._shows([user(_A), *self._exchange(id_=_LONG_ID)], _A)

    @cached_property
    def text_beside_calls(self) -> Literal["content", "spelled", "reasoning"]:
        """Where the text of a message with calls must go to be shown before them."""
        calling, result = self._exchange(_B)
        if self._shows([user(_A), calling, result], _A, _B, _TEXT, _RESULT):
            return "content"
        # Calls that we spell as content must lead to the same results as the template's own.
        spelled = assistant(self.calls.spell([(_FIRST, _ARGUMENTS)]))
        ours, native = (
            self._shown([user(_A), each, result, assistant(_C), user(_D)]).rpartition(_TEXT)[2]
            for each in (spelled, self._exchange()[0])
        )
        return "spelled" if "".join(ours.split()) == "".join(native.split()) else "reasoning"

    @cached_property
    def takes_reasoning_beside_text(self) -> bool:
        calling, result = self._exchange(_B)
        return self._shows([user(_A), calling | {"reasoning_content": _C, "thinking": _C}, result])

    @cached_property
    def takes_system(self) -> bool:
        # Some show it only beside a last user message, which a turn of calls does not have.
        ending = self._exchange() if self._with_tools and self.renders_calls else []
        return self._shows([system(_A), user(_B), *ending], _A)

    @cached_property
    def takes_late_system(self) -> bool:
        messages = [user(_A), system(_B), assistant(_C), system(_D), user(_E)]
        ends_there = self._shown([user(_A), system(_B)]).rpartition(_B)[2]
        opens_reply = self._shown([user(_A)]).rpartition(_A)[2][-8:]
        return self._shows(messages, _A, _B, _C, _D, _E) and ends_there.endswith(opens_reply)

    @cached_property
    def takes_repeated_roles(self) -> bool:
        messages = [user(_A), user(_B), assistant(_C), assistant(_D), user(_E)]
        return self._shows(messages, _A, _B, _C, _D, _E)

    @cached_property
    def takes_user_after_result(self) -> bool:
        return self._shows([user(_A), *self._exchange(), user(_B)], _RESULT, _B)

    @cached_property
    def takes_assistant_first(self) -> bool:
        rendered = self._shown([assistant(_A), user(_B)])
        return _A in rendered and rendered != self._shown([user(_A), user(_B)])

    @cached_property
    def takes_no_user(self) -> bool:
        return self._shows([system(_A)], _A)

    @cached_property
    def nothing(self) -> str:
        """The least that a message can say."""
        return "" if self._shows([user(""), assistant(""), user(_A)], _A) else "..."

    def takes_role(self, role: str) -> bool:
        return self._shows([user(_A), {"role": role, "content": _B}, user(_C)], _A, _B, _C)

    def media_part(self, role: str, kind: str) -> MediaPart | None:
        """How a message of that role can hold a medium. Any may pass for an image."""
        key = role if role in ("system", "assistant", "tool") else "user", kind
        if key not in self._media_parts:
            self._media_parts[key] = self._media_part(*key) or self._media_part(key[0], "image")
        return self._media_parts[key]

    def _media_part(self, role: str, type_: str) -> MediaPart | None:
        if role == "tool":
            messages, at = [user(_A), *self._exchange()], 2
        elif role == "assistant":
            messages, at = [user(_A), assistant(_B), user(_C)], 1
        else:
            messages, at = [system(_B), user(_A)] if role == "system" else [user(_B)], 0
        usual = Counter(self.marks.findall(self._shown(messages)))
        messages = list(map(with_parts, messages)) if self.wants_parts else messages
        before, after = ({"type": "text", "text": text} for text in (_D, _E))
        messages[at] |= {"content": [before, empty_part(type_), after]}
        rendered = self._render(messages, self._tools)
        added = list((Counter(self.marks.findall(rendered)) - usual).elements())
        is_whole = _D in rendered and _E in rendered
        return MediaPart(type_, added[0]) if is_whole and len(added) == 1 else None

    @cached_property
    def _native_calls(self) -> tuple[str, bool, str | None]:
        """Its rendering of a call, and the kinds of arguments and of content that gave it."""
        for as_text in (False, True):
            found = []
            for content in ("", None):
                calling = assistant(content, tool_calls=[_call(_FIRST, _SHORT_ID + "0", as_text)])
                messages = [user(_A), calling, _result(_FIRST, _SHORT_ID + "0")]
                rendered = self._probe(messages, _TOOLS) or self._probe(messages, None)
                if _TEXT in (reply := rendered.rpartition(_A)[2]):
                    found.append((reply, as_text, content))
            # Python's spelling of an object shows that it expected text.
            found = [each for each in found if repr(_ARGUMENTS) not in each[0]]
            if found:  # some add an empty turn for empty content, and some print None
                return min(found, key=lambda each: len(each[0]))
        return "", False, ""

    def _exchange(
        self, content: str = "", names: tuple[str, ...] = (_FIRST,), id_: str = _SHORT_ID
    ) -> list[Entry]:
        ids = [f"{id_}{index}" for index in range(len(names))]
        calls = [_call(*each, self.wants_argument_text) for each in zip(names, ids, strict=True)]
        more = {"tool_calls": calls} if self.renders_calls else {}
        return [assistant(content or self.no_content, **more), *map(_result, names, ids)]

    def _shows(self, messages: list[Entry], *marks: str) -> bool:
        """Whether it renders at all, with the marks in that order."""
        rendered = self._shown(messages)
        places = [rendered.find(mark) for mark in marks]
        return bool(rendered) and -1 not in places and places == sorted(places)

    def _shown(self, messages: list[Entry]) -> str:
        return self._probe(messages, self._tools)

    @property
    def _tools(self) -> list[Any] | None:
        return _TOOLS if self._with_tools and self.lists_tools else None

    def _probe(self, messages: list[Entry], tools: list[Any] | None) -> str:
        return self._render(
            list(map(with_parts, messages)) if self.wants_parts else messages, tools
        )

    def _render(self, messages: list[Entry], tools: list[Any] | None = None) -> str:
        variables = {"messages": messages, "add_generation_prompt": True}
        with suppress(StrettoError):
            return self.template.render(variables | ({"tools": tools} if tools else {}))
        return ""


class PlainHabits(Habits):
    """The last resort: users and the assistant in turns, which every template takes."""

    lists_tools = renders_calls = renders_results = False
    takes_system = takes_late_system = takes_repeated_roles = False
    takes_assistant_first = takes_no_user = False
    nothing = "..."

    def takes_role(self, role: str) -> bool:
        return False


def _call(name: str, id_: str, as_text: bool) -> dict[str, Any]:
    arguments = to_json(_ARGUMENTS) if as_text else _ARGUMENTS
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


def _result(name: str, id_: str) -> Entry:
    return {"role": "tool", "content": _RESULT, "tool_call_id": id_, "name": name}


def _reads(form: CallFormat, rendered: str) -> bool:
    start = rendered.find(form.marker or "{")
    if start < 0:
        return False
    parser = ReplyParser(Expected(calls=form, tools={_FIRST: _PARAMETERS}, recovers=False))
    parts = parser.feed(rendered[start:])
    for call, arguments in pairwise(parts):
        if isinstance(call, Call) and isinstance(arguments, Arguments):
            return call.name == _FIRST and json_object(arguments.text) == _ARGUMENTS
    return False
