"""The formats of tool calls and of reasoning, as data. Their notation is that of `shapes`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from stretto.chat.replies.shapes import first_literal, spell
from stretto.core.text import well_formed


class Json(NamedTuple):
    """Arguments as one object. With a `quote`, keys are bare and strings are raw between two."""

    quote: str = ""


class Tagged(NamedTuple):
    """Arguments one by one: `opening`, then a raw string or a JSON value, then `closing`."""

    opening: str
    closing: str
    padding: str = ""  # on both sides of a value, and no part of it


@dataclass(frozen=True)
class CallFormat:
    """Calls are `opening head arguments tail`, more after a `separator` each, and `closing`."""

    name: str
    head: str
    tail: str = ""
    arguments: Json | Tagged = Json()  # noqa: RUF009 (it is immutable)
    opening: str = ""
    separator: str | None = "\n"  # None if a reply has one call at most
    closing: str = ""
    lead: str = ""  # may come before the opening, and is dropped as framing

    @property
    def marker(self) -> str:
        """The text that opens a call. Bare JSON has none."""
        marker = first_literal(self.opening + "~" + self.head)
        return "" if marker == "{" else marker

    @property
    def shapes(self) -> list[str]:
        fixed = [self.lead, self.opening, self.head, self.tail, self.separator or "", self.closing]
        return [*fixed, *self.arguments]

    def spell(self, calls: Sequence[tuple[str, dict[str, Any]]]) -> str:
        """Calls as the model would write them."""
        spelled = (
            spell(self.head, name=name, id=str(index)) + self._arguments(given) + spell(self.tail)
            for index, (name, given) in enumerate(calls)
        )
        separator = "\n" if self.separator is None else spell(self.separator)
        return spell(self.opening) + separator.join(spelled) + spell(self.closing)

    def _arguments(self, given: dict[str, Any]) -> str:
        if isinstance(syntax := self.arguments, Json):
            return quoted(given, syntax.quote) if syntax.quote else to_json(given)
        return "".join(
            spell(syntax.opening, key=key, is_string=to_json(isinstance(value, str)))
            + (syntax.padding + (value if isinstance(value, str) else to_json(value)))
            + (syntax.padding + syntax.closing)
            for key, value in given.items()
        )


@dataclass(frozen=True)
class ReplyStyle:
    """A reply is `start reasoning end resume`, if the model thinks, and then its answer."""

    start: str
    end: str
    padding: str = ""  # the white space that the model was taught around its tags
    resume: str = ""  # where reasoning is a message of its own, this opens the next
    answer_start: str = ""
    framing: tuple[str, ...] = ()  # shapes that are no part of the text
    stays_in_content: bool = False  # the template takes past reasoning only there


def to_json(value: Any) -> str:
    return well_formed(json.dumps(value, ensure_ascii=False))


def quoted(value: Any, quote: str) -> str:
    if isinstance(value, str):
        return quote + value + quote
    if isinstance(value, list):
        return "[" + ",".join(quoted(item, quote) for item in value) + "]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{quoted(item, quote)}" for key, item in value.items()) + "}"
    return to_json(value)


def _wide(text: str) -> str:
    """DeepSeek's tokens have full-width bars, and low blocks for spaces."""
    return text.replace("|", "\uff5c").replace("^", "\u2581")


def _dsml(section: str) -> CallFormat:
    parameter = _wide('\n<|DSML|parameter name="$key" string="$is_string">')
    return CallFormat(
        f"dsml-{section}".replace("_", "-"),
        opening=_wide(f"<|DSML|{section}>\n"),
        head=_wide('<|DSML|invoke name="$name">'),
        arguments=Tagged(parameter, _wide("</|DSML|parameter>")),
        tail=_wide("\n</|DSML|invoke>"),
        closing=_wide(f"\n</|DSML|{section}>"),
    )


def _listed(name: str, opening: str, closing: str = "", head: str = "") -> CallFormat:
    tail = '«~, "id": "$id"»~}'
    return CallFormat(name, head or _NAMED, tail, Json(), f"{opening}~[~", "~, ", f"~]{closing}")


_NAMED = '{~"name": "$name", "arguments": '
JSON_IN_TAGS = CallFormat("json-in-tags", f"<tool_call>\n{_NAMED}", "~}\n</tool_call>")
FUNCTION_XML = CallFormat(
    "function-xml",
    "<function=$name>",
    "\n</function>",
    Tagged("\n<parameter=$key>", "</parameter>", "\n"),
)
QWEN_XML = replace(
    FUNCTION_XML,
    name="qwen-xml",
    head="<tool_call>\n<function=$name>",
    tail="\n</function>\n</tool_call>",
)
FUNCTION_JSON = CallFormat("function-json", "<function=$name>", "~</function>", separator="~")
KEY_VALUE_XML = CallFormat(
    "glm-xml",
    "<tool_call>$name",
    "~</tool_call>",
    Tagged("~<arg_key>$key</arg_key>~<arg_value>", "</arg_value>"),
    separator="~",
)
GEMMA = CallFormat("gemma", "<|tool_call>~call:$name", "<tool_call|>", Json('<|"|>'), separator="~")
_DEEPSEEK = CallFormat(
    "deepseek-v3.1",
    opening=_wide("<|tool^calls^begin|>"),
    head=_wide("<|tool^call^begin|>$name<|tool^sep|>"),
    tail=_wide("<|tool^call^end|>"),
    separator="~",
    closing=_wide("~<|tool^calls^end|>"),
)

# The first that reads a template's calls is taken, so a format comes before any that it contains.
CALL_FORMATS = (
    JSON_IN_TAGS,
    QWEN_XML,
    KEY_VALUE_XML,
    GEMMA,
    CallFormat(
        "seed-xml",
        "<seed:tool_call>\n<function=$name>",
        "\n</function>\n</seed:tool_call>",
        Tagged("\n<parameter=$key>", "</parameter>"),
    ),
    FUNCTION_JSON,
    CallFormat(
        "harmony",
        "to=functions.$name«~<|channel|>commentary»«~<|constrain|>»«~json»<|message|>",
        separator=None,
        lead="«<|channel|>commentary» ",
    ),
    CallFormat("mistral", "[TOOL_CALLS]$name«[CALL_ID]$id»[ARGS]", separator=""),
    _listed("mistral-list", "[TOOL_CALLS]"),
    _listed("granite", "<|tool_call|>"),
    replace(_listed("firefunction", ""), opening="functools[~"),  # the word alone is Python's
    _listed("list-in-tags", "<tool_calls>", "~</tool_calls>"),
    _listed("apertus", "<|tools_prefix|>", "<|tools_suffix|>", '{~"$name": '),
    _listed(
        "command",
        "<|START_ACTION|>",
        "<|END_ACTION|>",
        '{~"tool_call_id": "$id", "tool_name": "$name", "parameters": ',
    ),
    _DEEPSEEK,
    replace(
        _DEEPSEEK,
        name="deepseek-r1",
        head=_wide("<|tool^call^begin|>function<|tool^sep|>$name\n```json\n"),
        tail=_wide("\n```~<|tool^call^end|>"),
        separator="\n",
    ),
    _dsml("function_calls"),
    _dsml("tool_calls"),
    CallFormat(
        "kimi",
        opening="<|tool_calls_section_begin|>~",
        head="<|tool_call_begin|>~functions.$name:$id~<|tool_call_argument_begin|>",
        tail="~<|tool_call_end|>",
        separator="~",
        closing="~<|tool_calls_section_end|>",
    ),
    CallFormat("gigachat", f"<|function_call|>{_NAMED}", "~}", separator=None),
    CallFormat("llama3", '{~"name": "$name", "parameters": ', "~}", separator=None),
)

# By a text that gives them away in a template
REPLY_STYLES = {
    "<|channel|>": ReplyStyle(
        "<|channel|>analysis<|message|>",
        "<|end|>",
        resume="<|start|>assistant",
        answer_start="<|channel|>final<|message|>",
        framing=(
            *("<|start|>assistant", "<|end|>"),
            "<|channel|>final«~<|constrain|>$id»<|message|>",
            "<|channel|>commentary«~<|constrain|>$id»<|message|>",
            *("<|channel|>commentary", "<|channel|>analysis"),  # before a call's recipient
        ),
    ),
    "<|channel>": ReplyStyle("<|channel>thought", "<channel|>", "\n"),
    "[THINK]": ReplyStyle("[THINK]", "[/THINK]", stays_in_content=True),
    "<seed:think>": ReplyStyle("<seed:think>", "</seed:think>"),
    "<|inner_prefix|>": ReplyStyle("<|inner_prefix|>", "<|inner_suffix|>"),
    "<|START_THINKING|>": ReplyStyle(
        "<|START_THINKING|>",
        "<|END_THINKING|>",
        framing=("<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|START_TEXT|>", "<|END_TEXT|>"),
    ),
    "[BEGIN FINAL RESPONSE]": ReplyStyle(
        "Here are my reasoning steps:",
        "[BEGIN FINAL RESPONSE]",
        "\n",
        framing=("[END FINAL RESPONSE]",),
    ),
    "<response></response>": ReplyStyle(
        "<think>", "</think>", framing=("<response>", "</response>")
    ),
    "</think>": ReplyStyle("<think>", "</think>", "\n"),
    "<think>": ReplyStyle("<think>", "</think>", "\n"),
}
