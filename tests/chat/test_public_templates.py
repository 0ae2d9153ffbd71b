"""The chat templates of published models, which are not part of this repository."""

import functools
import json

import pytest
from support.chat import END, Chatter, assistant, call, read, result, system, user
from support.template_digests import (
    CONVERSATIONS,
    DAY,
    DIGESTS,
    EDIT,
    READ,
    TEMPLATES,
    TOOLS,
    digest,
)

from stretto.chat.habits import Habits
from stretto.weights.tokenizer import any_of

pytestmark = pytest.mark.skipif(not TEMPLATES.exists(), reason="needs the shared templates")

EXPECTED = json.loads(DIGESTS.read_text())
# transformers renders nothing with this, since it changes its messages.
UNUSABLE = {"MiroThinker"}
# With these, tools get our own guide and format.
NOT_COVERED = {
    "CohereForAI-c4ai-command-r-plus-tool_use",
    "GigaChat3-10B-A1.8B",
    "LFM2-8B-A1B",
    "LFM2.5-Instruct",
    "meetkai-functionary-medium-v3.2",
}
WITHOUT_TOOLS = {
    "HuggingFaceTB-SmolLM3-3B",
    "google-gemma-2-2b-it",
    "llama-cpp-rwkv-world",
    "microsoft-Phi-3.5-mini-instruct",
}
# What transformers would lose of the agent's conversation, and we keep
REPAIRED = {
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": "Can read",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": "Can read",
    "deepseek-ai-DeepSeek-V3.1": "Can read",
    "ibm-granite-granite-3.3-2B-Instruct": "a b.py",
    "mistralai-Ministral-3-14B-Reasoning-2512": "It needs an edit.",
    "mistralai-Mistral-Nemo-Instruct-2407": "You fix code.",
}
USABLE = sorted(EXPECTED.keys() - UNUSABLE)
COVERED = sorted(set(USABLE) - NOT_COVERED - WITHOUT_TOOLS)


@functools.cache
def chatter(name, tags_are_control=False):
    source = (TEMPLATES / f"{name}.jinja").read_text()
    return Chatter(source, tags_are_control, template_date=DAY.date())


def test_every_template_is_accounted_for():
    assert {path.stem for path in TEMPLATES.glob("*.jinja")} == EXPECTED.keys()
    assert {name for name, digests in EXPECTED.items() if not any(digests.values())} == UNUSABLE | {
        "google-gemma-2-2b-it"  # it refuses system messages
    }


@pytest.mark.parametrize("kind", CONVERSATIONS)
@pytest.mark.parametrize("name", USABLE)
def test_a_conversation_is_rendered_as_by_transformers(name, kind):
    given, expected = CONVERSATIONS[kind], EXPECTED[name][kind]
    prompt = chatter(name).prompt(*given["messages"], tools=given.get("tools"))
    assert all(message["content"] in prompt for message in given["messages"])
    if expected is None:  # transformers fails
        return
    rendered = chatter(name).chat.template.render(given | {"add_generation_prompt": True})
    assert digest(rendered) == expected
    if kind == "agent" and name in REPAIRED:
        assert REPAIRED[name] in prompt
        assert REPAIRED[name] not in rendered
    elif kind == "chat" or name in COVERED:
        assert prompt == rendered


@pytest.mark.parametrize("tags_are_control", [False, True])
@pytest.mark.parametrize("name", USABLE)
def test_rendered_calls_parse_back_and_fit_the_grammar(name, tags_are_control):
    model, question = chatter(name, tags_are_control), user("The question")
    turn = model.turn(question, tools=TOOLS, chat_template_kwargs={"enable_thinking": False})
    form = turn.expected.calls
    calls = [("edit", EDIT), ("read", READ)]
    calls = calls if turn.expected.is_parallel and form.separator is not None else calls[:1]
    ids = [f"call0000{index}" for index in range(len(calls))]
    calling = assistant("", *(call(id_, *each) for id_, each in zip(ids, calls, strict=True)))
    history = model.prompt(question, calling, *(result(i, "The result") for i in ids), tools=TOOLS)

    # The reply is what follows the question, from its first call to the end of the turn.
    reply = history.rpartition("The question")[2].partition("The result")[0]
    reply = reply[reply.index(form.marker or "{") :].partition(END)[0]
    last = (form.closing or form.tail or "}").rsplit(maxsplit=1)[-1].rpartition("~")[2]
    reply = reply[: reply.rindex(last) + len(last)]

    assert model.shown(turn, reply + END) == reply
    assert tags_are_control or read(turn, reply) == ("", "", calls)
    assert model.allows(turn, reply)
    assert not model.allows(turn, reply.replace("path", "route"))
    required = model.turn(question, tools=TOOLS, tool_choice="required", reasoning_effort="none")
    assert model.allows(required, " " + reply)
    assert not model.allows(required, "Once upon a time")


@pytest.mark.parametrize("name", USABLE)
def test_only_the_listed_templates_have_no_format_of_their_own(name):
    habits = Habits(chatter(name).chat.template, any_of([]), with_tools=True)
    assert (habits.call_format is not None) == (name in COVERED)


@pytest.mark.parametrize("tools", [None, TOOLS], ids=["no tools", "tools"])
@pytest.mark.parametrize("name", USABLE)
def test_an_unruly_history_is_shown_whole_and_in_order(name, tools):
    messages = [
        system("mark01"),
        {"role": "developer", "content": [{"type": "text", "text": "mark02"}]},
        assistant("mark03"),
        result("lost", "mark04"),
        user("mark05"),
        user(""),
        user("mark06\ud83d"),
        assistant(None, call("a", "read", '{"path": "mark07'), call("b", "edit", ["mark09"])),
        result("a", "mark08"),
        system("mark10"),
        user("mark11"),
        assistant(""),
        assistant("mark12"),
        {"role": "critic", "content": "mark13"},
        user("mark14"),
        system("mark15"),
    ]
    prompt = chatter(name).prompt(*messages, tools=tools)
    marks = [f"mark{number:02}" for number in range(1, 16)]
    assert [prompt.count(mark) for mark in marks] == [1] * len(marks)
    # Parallel calls may come before both results, and some put the system text last.
    in_order = [mark for mark in marks[2:] if mark != "mark09"]
    assert sorted(in_order, key=prompt.index) == in_order
