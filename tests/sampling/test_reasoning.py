"""Reasoning tags: budgets, stop strings, and grammars that wait for the answer."""

from dataclasses import replace

import pytest

from stretto.core.constraints import Grammar, Reasoning, Trigger

CLOSED = Reasoning("<think>", ("</think>",))
OPEN = replace(CLOSED, is_open=True)


@pytest.fixture(params=["whole tags", "spelt tags"])
def script(request, tokenizer, letters):
    return tokenizer.encode if request.param == "whole tags" else letters


def test_the_budget_forces_the_message_and_the_end_tag(act, letters):
    chat = {"reasoning": replace(OPEN, budget=3, message="?")}
    assert act(letters("abcdefg"), chat).text == "abc?</think>fg"
    overridden = act(letters("abcd"), chat, reasoning_budget_tokens=0, reasoning_budget_message="")
    assert overridden.text == "</think>bcd"


def test_the_budget_lets_a_character_finish(act, letters):
    assert act(letters("a🦉bc"), {"reasoning": replace(OPEN, budget=2)}).text == "a🦉</think>c"


def test_a_start_tag_renews_the_budget(act, script, letters):
    reply = act((script("<think>") + letters("abcd")) * 2, {"reasoning": replace(CLOSED, budget=2)})
    assert reply.text == "<think>ab</think>d" * 2


def test_a_raw_prompt_names_its_own_tags(act, letters):
    tags = {"reasoning_budget_start_tag": "[", "reasoning_budget_end_tag": "]"}
    options = tags | {"reasoning_budget_tokens": 1}
    assert act(letters("abc"), **options, generation_prompt="x[").text == "a]c"
    assert act(letters("abc"), **options, generation_prompt="[]").text == "abc"


def test_reasoning_can_be_ended_from_outside(act, letters):
    def interrupt(generation, events):
        if len(events) == 2:
            generation.end_reasoning()

    assert act(letters("abcd"), {"reasoning": OPEN}, on_step=interrupt).text == "ab</think>d"


def test_stop_strings_apply_to_the_answer_only(act, script):
    reply = act(script("<think>a\nb</think>\n\nc\nd"), {"reasoning": CLOSED}, stop="\n")
    assert (reply.text, reply.reason) == ("<think>a\nb</think>\n\nc", "stop")


@pytest.mark.parametrize(
    ("reasoning", "wish", "expected"),
    [
        (OPEN, "so</think>\n!!!", "so</think>\n!"),
        (OPEN, "so", "so</think>!"),
        (CLOSED, "<think>so</think>no", "<think>so</think>!"),
        (CLOSED, "no<think>", "!"),
        (replace(OPEN, budget=0), "no", "</think>!"),
    ],
)
def test_an_eager_grammar_lets_the_model_reason_first(act, script, reasoning, wish, expected):
    assert act(script(wish), {"reasoning": reasoning}, regex="!").text == expected


def test_a_start_tag_and_a_grammar_may_begin_alike(act, letters):
    for wish in "<tool>", "<think>a</think><tool>":
        assert act(letters(wish), {"reasoning": CLOSED}, regex="<tool>").text == wish


def test_a_token_may_end_reasoning_and_begin_the_answer(act, tokenizer):
    chat = {"reasoning": Reasoning("[", ("s",), is_open=True)}
    assert act(tokenizer.encode("self"), chat, regex="elf!").text == "self!"
    assert act(tokenizer.encode("self"), chat, regex="!").text == "s!"


def test_reasoning_pulls_no_trigger(act, script):
    grammar = Grammar("regex", "@!", (Trigger("word", "@"),), spares_reasoning=True)
    reply = act(script("a@b</think>c@d"), {"reasoning": OPEN, "grammar": grammar})
    assert reply.text == "a@b</think>c@!"
