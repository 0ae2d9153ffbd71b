"""The grammar that holds a reply to its tools and to its response format."""

import re
from collections.abc import Mapping
from dataclasses import replace

from stretto.chat.replies.argument_rules import arguments_rule
from stretto.chat.replies.call_reader import NAME_START, any_name
from stretto.chat.replies.lark import ANYTHING, Lark, compiles, json_rule, schema_text, string
from stretto.chat.replies.parser import Expected
from stretto.chat.replies.shapes import as_regex
from stretto.core.constraints import Grammar, Trigger

_MOST_IN_ANY_ORDER = 256  # tools; the rules for more take seconds to compile


def reply_grammar(expected: Expected, control_tokens: Mapping[str, int]) -> Grammar | None:
    """The control tokens are those in the tags of calls and reasoning."""
    if not expected.tools:
        if expected.schema is None:
            return None
        if expected.style is None:
            return Grammar("json_schema", schema_text(expected.schema), field="response_format")
    # Schemas that each compile may be too much together.
    for is_brief in (False, True)[len(expected.tools) > _MOST_IN_ANY_ORDER :]:
        grammar = _grammar(expected, control_tokens, is_brief)
        if not expected.tools or compiles(grammar.text):
            return grammar
    unchecked = replace(expected, tools={name: {} for name in expected.tools})
    return _grammar(unchecked, control_tokens, True)


def _grammar(expected: Expected, control_tokens: Mapping[str, int], is_brief: bool) -> Grammar:
    lark, form, style = Lark(control_tokens), expected.calls, expected.style
    calls = _calls(lark, expected, is_brief) if expected.tools else ""
    if expected.opened_call:
        return Grammar("lark", lark.text(calls), is_for_calls=True, field="tools")
    lazy = None
    if expected.tools:
        text = lark.text(calls if form.marker else f"/\\s*/ {calls}")
        triggers = (_trigger(expected),)
        lazy = Grammar("lark", text, triggers, True, is_for_calls=True, field="tools")
        if expected.schema is None and not expected.must_call:
            return lazy

    is_answering = expected.is_begun and not expected.is_thinking
    answer_start = lark.literal(style.answer_start) if style and not is_answering else ""
    options = []
    if expected.tools:
        lead = lark.shape(form.lead) if form.lead else answer_start
        options.append(f"{lead} {calls}")
    if expected.schema is not None and not expected.must_call:
        options.append(f"{answer_start} {lark.rule(json_rule(expected.schema))}")
    may_reason = style and (expected.is_thinking or expected.may_think)
    return Grammar(
        "lark",
        lark.text(f"{_reasoning(lark, expected)} ({' | '.join(options)})"),
        is_for_calls=expected.must_call,
        field="tools" if expected.must_call else "response_format",
        in_reasoning=lazy if may_reason and form.marker else None,
    )


def _reasoning(lark: Lark, expected: Expected) -> str:
    """What may come before a forced answer or call."""
    if not (style := expected.style) or not (expected.is_thinking or expected.may_think):
        return "SPACE?"
    rest = f"{lark.until(style.end)} {lark.literal(style.resume) or 'SPACE?'}"
    # A call may stand in reasoning, but no lexeme holds its control tokens.
    tags = lark.any_control(" ".join(expected.calls.shapes))
    if expected.tools and tags and not style.resume:
        rest = f"({lark.terminal(ANYTHING)}? {tags})* {rest}"
    if expected.is_thinking:
        return rest
    return f"{'' if style.resume else 'SPACE?'} ({lark.literal(style.start)} {rest})?"


def _calls(lark: Lark, expected: Expected, is_brief: bool) -> str:
    form = expected.calls
    # What all heads share comes first, or the parser would carry every tool through it.
    before, _, after = form.head.partition("$name")
    call = lark.rule(
        "\n  | ".join(
            f"{string(name)} {lark.shape(after)} "
            + arguments_rule(lark, form, schema, is_brief=is_brief)
            for name, schema in expected.tools.items()
        )
    )
    calls = f"{lark.shape((form.opening + before).removeprefix(expected.opened_call))} {call}"
    if expected.is_parallel and form.separator is not None:
        calls += f" ({lark.shape(form.separator + before)} {call})*"
    return f"{calls} {lark.shape(form.closing)} SPACE?"


def _trigger(expected: Expected) -> Trigger:
    form = expected.calls
    before, _, after = form.head.partition("$name")
    if form.marker:
        # Prose may name a marker, so it counts on a line of its own, or when a call's head follows.
        initials = sorted({re.escape(name[0]) for name in expected.tools})
        head = f"{as_regex(form.opening + before)}(?:{'|'.join([NAME_START, *initials])})"
        return Trigger("prose", rf"(?<![^\n]){re.escape(form.marker)}\n|{head}")
    # Bare JSON is a call only at the start of the answer, and once it names a tool.
    head = f"{as_regex(before)}(?:{any_name(expected.tools)}){re.escape(after[0])}"
    return Trigger("prose", rf"\A\s*{head}")
