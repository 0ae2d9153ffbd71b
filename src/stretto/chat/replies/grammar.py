"""The grammar that holds a reply to its tools and to its response format."""

import re
from collections.abc import Mapping
from dataclasses import replace

from stretto.chat.replies.argument_rules import arguments_rule
from stretto.chat.replies.call_reader import any_name
from stretto.chat.replies.code_spans import outside_code
from stretto.chat.replies.lark import Lark, compiles, json_rule, schema_text, string
from stretto.chat.replies.parser import Expected
from stretto.chat.replies.shapes import as_regex
from stretto.core.constraints import Grammar, Trigger


def reply_grammar(expected: Expected, control_tokens: Mapping[str, int]) -> Grammar | None:
    """The control tokens are those in the tags of calls and reasoning."""
    if not expected.tools:
        if expected.schema is None:
            return None
        if expected.style is None:
            return Grammar("json_schema", schema_text(expected.schema), field="response_format")
    grammar = _grammar(expected, control_tokens)
    if not expected.tools or compiles(grammar.text):
        return grammar
    # Schemas that each compile may be too much together.
    return _grammar(replace(expected, tools={name: {} for name in expected.tools}), control_tokens)


def _grammar(expected: Expected, control_tokens: Mapping[str, int]) -> Grammar:
    lark, form, style = Lark(control_tokens), expected.calls, expected.style
    if expected.opened_call:
        return Grammar("lark", lark.text(_calls(lark, expected)), is_for_calls=True, field="tools")
    if expected.schema is None and not expected.must_call:
        calls = _calls(lark, expected)
        return Grammar(
            "lark",
            lark.text(calls if form.marker else f"/\\s*/ {calls}"),
            (_trigger(expected),),
            spares_reasoning=True,
            is_for_calls=True,
            field="tools",
        )

    is_answering = expected.is_begun and not expected.is_thinking
    answer_start = lark.literal(style.answer_start) if style and not is_answering else ""
    options = []
    if expected.tools:
        lead = lark.shape(form.lead) if form.lead else answer_start
        options.append(f"{lead} {_calls(lark, expected)}")
    if expected.schema is not None and not expected.must_call:
        options.append(f"{answer_start} {lark.rule(json_rule(expected.schema))}")
    return Grammar(
        "lark",
        lark.text(f"{_reasoning(lark, expected)} ({' | '.join(options)})"),
        is_for_calls=expected.must_call,
        field="tools" if expected.must_call else "response_format",
    )


def _reasoning(lark: Lark, expected: Expected) -> str:
    """What may come before a forced answer or call."""
    if not (style := expected.style) or not (expected.is_thinking or expected.may_think):
        return "SPACE?"
    rest = f"{lark.until(style.end)} {lark.literal(style.resume) or 'SPACE?'}"
    if expected.is_thinking:
        return rest
    return f"{'' if style.resume else 'SPACE?'} ({lark.literal(style.start)} {rest})?"


def _calls(lark: Lark, expected: Expected) -> str:
    form = expected.calls
    # What all heads share comes first, or the parser would carry every tool through it.
    before, _, after = form.head.partition("$name")
    call = lark.rule(
        "\n  | ".join(
            f"{string(name)} {lark.shape(after)} {arguments_rule(lark, form, schema)}"
            for name, schema in expected.tools.items()
        )
    )
    calls = f"{lark.shape((form.opening + before).removeprefix(expected.opened_call))} {call}"
    if expected.is_parallel and form.separator is not None:
        calls += f" ({lark.shape(form.separator + before)} {call})*"
    return f"{calls} {lark.shape(form.closing)} SPACE?"


def _trigger(expected: Expected) -> Trigger:
    form = expected.calls
    if form.marker:
        return Trigger("search", outside_code(form.marker))
    # Bare JSON is a call only at the start of the answer, and once it names a tool.
    before, _, after = form.head.partition("$name")
    head = f"{as_regex(before)}(?:{any_name(expected.tools)}){re.escape(after[0])}"
    return Trigger("search", rf"\A\s*{head}")
