"""Drafts from grammars, reasoning budgets and predictions."""

import json
import random
import time

import numpy as np
import pytest
from support.chat import Chatter, tool, vocabulary
from support.drafts import Drafters, accepted, reply_to

from stretto.chat.template import CHATML
from stretto.core.batch import Candidates
from stretto.core.constraints import Grammar, Reasoning
from stretto.core.drafting import DraftOptions, Stage
from stretto.core.sampling import SamplingSettings
from stretto.engine.messages import Request
from stretto.engine.picker import Picker

TOKENIZER = vocabulary().tokenizer


def picker_for(tokenizer=TOKENIZER, **fields):
    return Picker(Request([5], SamplingSettings(seed=1), **fields), tokenizer)


def write(picker, tokens, size=len(TOKENIZER)):  # noqa: B008
    for token in tokens:
        row = np.zeros(size, np.float32)
        row[token] = 100
        assert picker.pick(Candidates([], [], 100.0), row.copy, [5]).token == token


def forced_text(picker, tokenizer=TOKENIZER):
    return tokenizer.decode(picker.forced_tokens())


def test_nothing_is_forced_without_a_guide():
    assert picker_for().forced_tokens() == []
    assert Drafters().tree("forced", reply_to([1])) == []


def test_a_grammars_fixed_text_is_forced_in_its_usual_tokens():
    picker = picker_for(grammar=Grammar("gbnf", 'root ::= "the café " [a-z]{2} " is shut"'))
    assert picker.forced_tokens() == (usual := TOKENIZER.encode("the café "))
    tree = Drafters().tree("forced", reply_to([5], forced=picker.forced_tokens), 2)
    assert [guess.token for guess in tree] == usual[:2]
    write(picker, TOKENIZER.encode("t"))
    start = picker.bookmark()
    assert forced_text(picker) == "he café "
    write(picker, TOKENIZER.encode("he café "))
    assert picker.forced_tokens() == []
    write(picker, TOKENIZER.encode("qq"))
    assert forced_text(picker) == " is shut"
    picker.go_back(start, 2, [], 0)
    assert forced_text(picker) == "he café "


def test_only_the_start_of_a_huge_forced_text_is_worked_out():
    huge = f'start: x{{500}}\nx: Y{{100}}\nY: "{"a" * 1000}"'
    assert forced_text(picker_for(grammar=Grammar("lark", huge))) == "a" * 256


@pytest.mark.parametrize("tags_are_control", [False, True])
def test_a_forced_calls_opening(tags_are_control):
    chatter = Chatter(CHATML, tags_are_control)
    turn, tokenizer = (
        chatter.turn(tools=[tool("weather")], tool_choice="required"),
        chatter.tokenizer,
    )
    picker, opening = picker_for(tokenizer, grammar=turn.grammar), '<tool_call>\n{"name": "weather"'
    tokens = tokenizer.encode(opening)
    guessed = 0
    for token in tokens:
        guessed += picker.forced_tokens()[:1] == [token]
        write(picker, [token], len(tokenizer))
    assert guessed >= len(tokens) - 6  # white space is the model's choice


def test_a_control_token_is_forced_as_itself():
    token = TOKENIZER.control_tokens["<|im_start|>"]
    picker = picker_for(grammar=Grammar("lark", f'start: "a" <[{token}]> "b"'))
    a, b = TOKENIZER.encode("a"), TOKENIZER.encode("b")
    assert picker.forced_tokens() == [*a, token, *b]
    write(picker, [*a, token])
    assert picker.forced_tokens() == b


def test_a_spent_budget_forces_its_message():
    picker = picker_for(reasoning=Reasoning("<think>", ("</think>",), True, 2, "Enough."))
    assert picker.forced_tokens() == []
    write(picker, TOKENIZER.encode("a") * 2)
    assert forced_text(picker) == "Enough.</think>"


@pytest.mark.parametrize("seed", range(5))
def test_asking_changes_no_pick(seed):
    fields = {"colour": {"enum": ["teal", "été"]}, "name": {"type": "string", "maxLength": 4}}
    schema = {"properties": fields, "required": [*fields], "additionalProperties": False}
    grammar = Grammar("json_schema", json.dumps(schema | {"type": "object"}))
    asked, plain, history = picker_for(grammar=grammar), picker_for(grammar=grammar), [5]
    rng = np.random.default_rng(seed)
    while history[-1] not in TOKENIZER.end_tokens:
        row, forced = rng.normal(size=len(TOKENIZER)).astype(np.float32), asked.forced_tokens()
        assert asked._guide._parser.allows_all(forced)
        picks = [each.pick(Candidates([], [], 1.0), row.copy, history) for each in (asked, plain)]
        assert picks[0] == picks[1]
        history.append(picks[0].token)


def test_a_grammar_that_forces_a_long_text_is_not_read_at_every_step():
    picker, letter = picker_for(grammar=Grammar("regex", "a{100000}")), TOKENIZER.encode("a")
    picker.forced_tokens()
    began = time.thread_time()
    for _ in range(50):
        write(picker, letter)
        picker.forced_tokens()
    assert time.thread_time() - began < 2


TEXT = random.Random(0).sample(range(100, 50_000), 300)


def predicted(answer, stages=None, **limits):
    reply = reply_to([1, 2, 3], options=DraftOptions(stages, prediction=tuple(TEXT)))
    return Drafters().steps("prediction", reply, answer, **limits)


@pytest.mark.parametrize("stages", [None, (Stage("ngram-mod"),)])
def test_a_right_prediction_is_followed_from_its_first_token(stages):
    gains = predicted(TEXT, stages, floor=0.05 if stages is None else 0)
    assert gains[0] > 2 and len(gains) <= 9


@pytest.mark.parametrize(
    ("answer", "new"),
    [
        ([7, 8, *TEXT], 2),
        ([*TEXT[:100], 7, *TEXT[101:]], 1),
        (TEXT[:100] + TEXT[200:], 0),
        (TEXT[150:] + TEXT[:150], 0),
        ([*TEXT[:100], *range(70), *TEXT[100:]], 70),
    ],
)
def test_a_prediction_realigns(answer, new):
    assert len(predicted(answer)) <= new + 12


def test_a_wrong_prediction_is_soon_given_up():
    reply = reply_to([1], options=DraftOptions(prediction=tuple(TEXT)))
    reply.tokens += range(10)
    assert Drafters().tree("prediction", reply, floor=0) == []
    assert accepted(Drafters().tree("prediction", reply_to([1])), TEXT) == 0
