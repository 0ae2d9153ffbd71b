"""Reasoning, prefills and response formats."""

import pytest
from support.chat import Chatter, assistant, read, tool, user

from stretto.chat.template import CHATML

MAY_THINK = "{# <think> </think> #}" + CHATML
OPENS = (
    CHATML
    + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% else %}<think>\n{% endif %}"
)
ALWAYS_OPENS = CHATML + "{{ '<think>\n' }}"
CHANNELS = """\
{%- for t in tools or [] %}{{ t | tojson }}{% endfor %}
{%- for m in messages %}<|start|>{{ m.role }}
{%- for c in m.tool_calls %} to=functions.{{ c.function.name }}<|channel|>commentary<|message|>
{{- c.function.arguments | tojson }}<|call|>
{%- else %}<|message|>{{ m.content }}<|end|>{% endfor %}{% endfor %}<|start|>assistant"""
ANALYSIS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
TOOLS = [tool("look", place={"type": "string"})]
CALLED = '<tool_call>\n{"name": "look", "arguments": {}}\n</tool_call>'
SKY = {"properties": {"sky": {"type": "string"}}, "required": ["sky"], "type": "object"}
JSON = {"type": "json_schema", "json_schema": {"name": "sky", "schema": SKY}}


@pytest.mark.parametrize(
    ("template", "reply", "thought", "answer"),
    [
        (MAY_THINK, "\n<think>\nA\n\nB\n</think>\n\nC\n", "A\n\nB", "C\n"),
        (MAY_THINK, " Use <think> and </think>", "", " Use <think> and </think>"),
        (MAY_THINK, "<think>A </thi", "A </thi", ""),
        (OPENS, "A\n</think>\n\n<think>B", "A", "<think>B"),
        (CHATML, "<think>A</think>B", "", "<think>A</think>B"),
        ("{# [THINK] #}" + CHATML, "[THINK]A[/THINK]B", "A", "B"),
        ("{# <|channel> #}" + CHATML, "<|channel>thought\nA\n<channel|>B", "A", "B"),
        (
            "{# <response></response> #}" + CHATML,
            "<think>A</think><response>B</response>",
            "A",
            "B",
        ),
        (CHANNELS, ANALYSIS + "<|channel|>final<|message|>B", "Hm.", "B"),
    ],
)
@pytest.mark.parametrize("control", [False, True])
def test_reasoning_is_told_from_the_answer(template, reply, thought, answer, control):
    model = Chatter(template, control and template != CHATML)
    turn = model.turn()
    assert read(turn, model.shown(turn, reply)) == (thought, answer, [])


@pytest.mark.parametrize("control", [False, True])
@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize(
    "head",
    [
        "<|channel|>commentary to=functions.look <|constrain|>json<|message|>",
        "<|channel|>commentary to=functions.look<|message|>",
        " to=functions.look<|channel|>commentary json<|message|>",
    ],
)
def test_calls_in_channels(head, choice, control):
    model, reply = Chatter(CHANNELS, control), ANALYSIS + head + '{"place": "up"}'
    turn = model.turn(tools=TOOLS, tool_choice=choice)
    assert read(turn, model.shown(turn, reply)) == ("Hm.", "", [("look", {"place": "up"})])
    assert model.allows(turn, reply)


def test_the_format_none_leaves_reasoning_in_the_answer():
    reply = "A\n</think>\n\nB"
    assert read(Chatter(OPENS).turn(reasoning_format="none"), reply)[:2] == ("", f"<think>{reply}")
    turn = Chatter(MAY_THINK, reasoning_format="none").turn(tools=TOOLS)
    assert read(turn, f"<think>{reply}\n{CALLED}") == ("", f"<think>{reply}", [("look", {})])


@pytest.mark.parametrize("template", [OPENS, ALWAYS_OPENS])
def test_reasoning_can_be_switched_off_and_on(template):
    off, on = ({"chat_template_kwargs": {"enable_thinking": state}} for state in (False, True))
    default, without = Chatter(template), Chatter(template, reasoning=False)
    for turn in (default.turn(**off), default.turn(reasoning_effort="none"), without.turn()):
        assert turn.text.endswith("<think>\n\n</think>\n\n")
        assert (turn.reasoning.is_open, turn.reasoning.budget) == (False, 0)
    for turn in (default.turn(), without.turn(**on), without.turn(reasoning_effort="low")):
        assert turn.text.endswith("assistant\n<think>\n")
        assert (turn.reasoning.is_open, turn.reasoning.budget) == (True, -1)


def test_a_request_overrides_the_flags():
    flags = {
        "reasoning_effort": "low",
        "reasoning_budget": 9,
        "template_variables": {"a": 1, "b": 1},
    }
    model = Chatter("{{ reasoning_effort }} {{ a }} {{ b }}{# <think> #}", **flags)
    assert (model.prompt(), model.turn().reasoning.budget) == ("low 1 1", 9)
    turn = model.turn(
        reasoning_effort="high", thinking_budget_tokens=0, chat_template_kwargs={"b": 2}
    )
    assert (turn.text, turn.reasoning.budget) == ("high 1 2", 0)


@pytest.mark.parametrize(
    ("template", "begun", "ending", "thought", "answer"),
    [
        (MAY_THINK, assistant("Oak,"), "assistant\nOak,", "", " a</think>b"),
        (OPENS, assistant("Oak,"), "<think>\n\n</think>\n\nOak,", "", " a</think>b"),
        (OPENS, assistant("", reasoning_content="Hm"), "assistant\n<think>\nHm", " a", "b"),
        (MAY_THINK, assistant("", reasoning_content="Hm"), "assistant\n<think>\nHm", " a", "b"),
        (OPENS, assistant("<think>Hm"), "assistant\n<think>Hm", " a", "b"),
        (OPENS, assistant("Oak", reasoning_content="Hm"), "Hm\n</think>\n\nOak", "", " a</think>b"),
        (CHANNELS, assistant("Oak"), "assistant<|channel|>final<|message|>Oak", "", " a</think>b"),
    ],
)
def test_a_prefill_is_continued_where_it_stands(template, begun, ending, thought, answer):
    turn = Chatter(template).turn(user("Hi"), begun)
    assert turn.text.endswith(ending)
    assert turn.prefill == ("" if thought else begun["content"])
    assert read(turn, " a</think>b") == (thought, answer, [])


def test_prefill_can_be_switched_off():
    turn = Chatter(CHATML, prefill_assistant=False).turn(user("Hi"), assistant("Oak"))
    assert turn.text.endswith("Oak<|im_end|>\n<|im_start|>assistant\n")
    assert turn.prefill == ""


@pytest.mark.parametrize(
    "response_format",
    [
        JSON,
        {"type": "json_object", "schema": SKY},
        {"type": "json_schema", "schema": SKY},
        {"type": "json_schema", "json_schema": SKY},
    ],
)
def test_a_schema_is_enforced_wherever_it_is_put(response_format):
    model = Chatter(CHATML)
    turn = model.turn(response_format=response_format)
    assert model.allows(turn, '{"sky": "fog"}')
    assert not model.allows(turn, "{}")


@pytest.mark.parametrize(
    ("template", "before"),
    [
        (MAY_THINK, ""),
        (MAY_THINK, "<think>Hm.</think>\n\n"),
        (OPENS, "Hm.\n</think>\n\n"),
        (CHANNELS, ANALYSIS + "<|channel|>final<|message|>"),
    ],
)
@pytest.mark.parametrize("tools", [None, TOOLS], ids=["alone", "with tools"])
@pytest.mark.parametrize("control", [False, True])
def test_a_schema_holds_the_answer_and_not_the_reasoning(template, before, tools, control):
    model, answer = Chatter(template, control), '{"sky": "<b>fog</b>"}'
    turn = model.turn(response_format=JSON, tools=tools)
    assert read(turn, before + answer) == ("Hm." if before else "", answer, [])
    assert model.allows(turn, before + answer)
    assert not model.allows(turn, before + "Fog.")
    if template != CHANNELS:
        assert model.allows(turn, before + CALLED) == bool(tools)
