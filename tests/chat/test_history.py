"""Histories that templates reject or drop, and templates by name."""

import json
import re
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.chat import Chatter, assistant, call, result, system, tool, user, vocabulary

from stretto.chat.conversation import Conversation
from stretto.chat.history import NO_RESULT
from stretto.chat.named_templates import NAMED_TEMPLATES
from stretto.chat.prompts import Prompts
from stretto.chat.template import CHATML
from stretto.chat.turn import Chat
from stretto.core.errors import ContextExceededError, RequestError, StrettoError
from stretto.core.serving import ChatSettings

LISTING = "{% for t in tools or [] %}{{ t | tojson }}{% endfor %}"
CALLS = """{% for c in m.tool_calls %}<tool_call>{"name": "{{ c.function.name }}", \
"arguments": {{ c.function.arguments | tojson }}}</tool_call>{% endfor %}"""


def template(body, check=""):
    message = check + "[{{ m.role }}]" + body
    return LISTING + "{% for m in messages %}" + message + "{% endfor %}[assistant]"


def refusing(condition):
    return f"{{% if {condition} %}}{{{{ raise_exception('no') }}}}{{% endif %}}"


TOLERANT = template("{{ m.content }}" + CALLS)
TEMPLATES = {
    "tolerant": TOLERANT,
    "no tools": CHATML,
    "alternating": "{% for m in messages %}"
    + refusing("m.role != ['user', 'assistant'][loop.index0 % 2] or not m.content")
    + "[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]",
    "drops late system": template(
        "{% if m.role != 'system' or loop.first %}{{ m.content }}{% endif %}" + CALLS
    ),
    "drops text beside calls": template("{{ '' if m.tool_calls else m.content }}" + CALLS),
    "first call only": TOLERANT.replace("m.tool_calls", "(m.tool_calls or [])[:1]"),
    "short ids": template(
        "{{ m.content }}" + CALLS, refusing("m.role == 'tool' and m.tool_call_id | length != 9")
    ),
    "parts only": "{% for m in messages %}[{{ m.role }}]"
    "{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}[assistant]",
    "argument text": template("{{ m.content }}" + CALLS.replace(" | tojson", " + ''")),
}
CHATTERS = {name: Chatter(source) for name, source in TEMPLATES.items()}
TOOLS = [tool("read", path={"type": "string"})]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}

ids = st.sampled_from(["a", "b", "", None])
arguments = st.sampled_from(
    ['{"path": "MARK"}', '{"path": "MARK', '["MARK"]', {"path": "MARK"}, ""]
)
texts = st.sampled_from(["MARK", "MARK", "", None, [{"type": "text", "text": "MARK\udc00"}]])
roles = st.sampled_from(["user", "assistant", "system", "developer", "critic", "function"])
messages = st.one_of(
    st.fixed_dictionaries({"role": roles, "content": texts}),
    st.builds(result, ids, texts),
    st.builds(
        lambda text, calls: assistant(text, *calls),
        texts,
        st.lists(st.builds(call, ids, st.just("read"), arguments), min_size=1, max_size=3),
    ),
)


def numbered(value, marks):
    if isinstance(value, str) and "MARK" in value:
        marks.append(f"mark{len(marks):03}")
        return value.replace("MARK", marks[-1])
    if isinstance(value, list):
        return [numbered(item, marks) for item in value]
    if isinstance(value, dict):
        return {key: numbered(item, marks) for key, item in value.items()}
    return value


@pytest.mark.parametrize("name", TEMPLATES)
@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(messages, min_size=1, max_size=8), st.lists(messages, max_size=4))
def test_any_history_is_shown_whole_and_keeps_its_prompt_as_it_grows(name, earlier, later):
    marks = []
    earlier = numbered([*earlier, user("MARK")], marks)
    prompt = CHATTERS[name].prompt(*earlier, tools=TOOLS)
    assert sorted(re.findall(r"mark\d+", prompt)) == marks
    grown = CHATTERS[name].prompt(*earlier, assistant("Yes"), *later, user("Go"), tools=TOOLS)
    assert grown.startswith(prompt)


def test_results_follow_their_calls_in_order():
    calls = [call(id_, "read", "{}") for id_ in "abc"]
    history = [user("Hi"), assistant("", *calls), user("Hurry"), result("c", "C"), result("a", "A")]
    ending = f"[tool]A[tool]{NO_RESULT}[tool]C[user]Hurry[assistant]"
    assert CHATTERS["tolerant"].prompt(*history).endswith(ending)


def test_a_result_may_be_data():
    history = [user("Hi"), assistant("", call(1, "read", "")), result(1, [{"size": 2}])]
    assert CHATTERS["tolerant"].prompt(*history).endswith('[tool][{"size": 2}][assistant]')


def test_a_late_note_joins_the_message_before_it():
    history = [user("Hi"), system("One"), assistant("", call("a", "read", "")), result("a", "A")]
    prompt = CHATTERS["drops late system"].prompt(*history, system("Two"))
    assert prompt.startswith("[user]Hi\n\nOne[assistant]")
    assert prompt.endswith("[tool]A\n\nTwo[assistant]")


def test_a_model_without_a_tool_template_is_told_how_to_call():
    history = [system("Be kind."), user("Hi"), assistant(None, call("a", "read", '{"path":"é"}'))]
    prompt = CHATTERS["no tools"].prompt(*history, result("a", "A"), tools=TOOLS)
    assert prompt.index("Be kind.") < prompt.index("About read") < prompt.index("<|im_end|>")
    assert '<tool_call>\n{"name": "read", "arguments": {"path": "é"}}\n</tool_call>' in prompt
    assert "<|im_start|>user\n<tool_response>\nA\n</tool_response>" in prompt


def test_calls_are_spelled_for_a_template_that_only_names_their_tag():
    model = Chatter(
        "Call with <|tool_call|>. " + template("{{ m.content }}"), tags_are_control=True
    )
    turn = model.turn(
        user("Hi"), assistant("", call("a", "read", "")), result("a", "A"), tools=TOOLS
    )
    ending = '[assistant]<|tool_call|>[{"name": "read", "arguments": {}}][tool]A[assistant]'
    assert turn.text.endswith(ending)
    assert turn.preserved == {model.tokenizer.control_tokens["<|tool_call|>"]}


def test_a_format_is_recognized_whatever_its_white_space():
    calls = (
        "{% for c in m.tool_calls %}<tool_call>{{ c.function.name }}\n"
        "{% for key, value in c.function.arguments.items() %}"
        "<arg_key>{{ key }}</arg_key>\n<arg_value>{{ value }}</arg_value>\n"
        "{% endfor %}</tool_call>\n{% endfor %}"
    )
    model = Chatter(template("{{ m.content }}" + calls))
    reply = "<tool_call>read\n<arg_key>path</arg_key>\n<arg_value>a</arg_value>\n</tool_call>\n"
    assert model.chat.format_name == "glm-xml"
    assert model.allows(model.turn(tools=TOOLS), reply)


def test_a_template_that_trips_over_a_schema_still_gets_the_tools():
    picky = "{% for t in tools or [] %}{% for p in t.function.parameters.properties.values() %}"
    model = Chatter(picky + "{{ p.description + '' }}{% endfor %}{% endfor %}" + TOLERANT)
    assert "About read" in model.prompt(tools=TOOLS)


def test_media_is_refused_only_in_the_users_last_turn():
    model, calling = CHATTERS["tolerant"], assistant("", call("a", "read", "{}"))
    with pytest.raises(
        RequestError, match=r"messages\[0\].content\[0\]: this model reads only text"
    ):
        model.turn(user([IMAGE]), system("A note"))
    prompt = model.prompt(user([IMAGE]), calling, result("a", [IMAGE]))
    assert prompt.count("[image omitted") == 2
    with pytest.raises(RequestError, match=r"messages\[1\].content"):
        model.turn(user("Hi"), user([IMAGE]), assistant("It shows"))
    assert "[image omitted" in model.prompt(user([IMAGE]), user("Never mind"))
    assert "[image omitted" in model.prompt(user("Hi"), calling, result("a", "A"), user([IMAGE]))


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (assistant({"type": "text", "text": "x"}), "x"),
        (assistant([{"text": "x"}, None, {"type": "text"}]), "x"),
        (assistant([{"type": "text", "text": {"a": 1}}, 5]), '{"a": 1}5'),
        (assistant(5, name={}), "5"),
        (assistant("x", None), "x"),
        (assistant("x", tool_calls={}), "x"),
        (assistant("x", tool_calls="none"), "x"),
    ],
)
def test_no_shape_of_a_message_is_refused(message, shown):
    prompt = CHATTERS["tolerant"].prompt(user("Hi"), message, user("Go"))
    assert prompt == f"[user]Hi[assistant]{shown}[user]Go[assistant]"


def test_reasoning_may_be_parts_and_calls_may_be_one():
    parts = [{"type": "reasoning_text", "text": "a"}, {"type": "text", "text": "b"}]
    given = assistant("", reasoning_content=parts, tool_calls=call([], "read", "{}"))
    [message] = Conversation.parse({"messages": [given]}).messages
    assert message.reasoning_content == "a\nb"
    assert [(each.id, each.name) for each in message.tool_calls] == [("", "read")]


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        ([{"type": "text", "text": {"a": 1}}], None),
        ([{"type": 1, "v": 2}], None),
        ([{"type": "file", "name": "a.txt"}, {"type": "dir", "name": "b"}], None),
        ([{"type": "image", "name": "a.png"}], None),
        ({"type": "weather", "text": "Rain", "degrees": 20}, None),
        ({"type": "text", "text": "x"}, "x"),
        ([{"type": "text", "text": "x"}, {"type": "dir"}], 'x\n{"type": "dir"}'),
        ([{"type": "file", "file": {}}], "[file omitted: this model reads only text]"),
    ],
)
def test_what_is_no_part_in_a_result_is_shown_as_json(content, shown):
    history = [user("Hi"), assistant("", call("a", "read", "")), result("a", content)]
    ending = f"[tool]{shown or json.dumps(content)}[assistant]"
    assert CHATTERS["tolerant"].prompt(*history).endswith(ending)


def test_a_stray_result_joins_the_result_before_it():
    history = [user("Hi"), assistant("", call("a", "read", "")), result("a", "A")]
    prompt = CHATTERS["tolerant"].prompt(*history, result("z", "Z"))
    assert prompt.endswith("[tool]A\n\nZ[assistant]")


def test_a_message_for_each_call_is_one_reply():
    calls, model = [call(id_, "read", "{}") for id_ in "ab"], CHATTERS["tolerant"]
    split = [assistant("One", calls[0]), assistant("Two"), assistant("", calls[1])]
    whole = assistant("One\n\nTwo", *calls)
    assert model.prompt(user("Hi"), *split) == model.prompt(user("Hi"), whole)


@pytest.mark.parametrize("place", ["reasoning", "text", "object", "tool", "messages", "calls"])
def test_a_hopeless_history_is_refused_before_it_is_rendered(place, monkeypatch):
    model = SimpleNamespace(**vars(vocabulary()) | {"context": 100, "longest_prompt": 99})
    long = "x" * 200_000
    chat = Chat(model, Prompts(model), ChatSettings(CHATML))
    monkeypatch.setattr(chat.template, "render", lambda *_: pytest.fail("it was rendered"))
    body = {
        "reasoning": {"messages": [assistant("", reasoning_content=long)]},
        "text": {"messages": [assistant("", call("a", "read", long))]},
        "object": {"messages": [assistant("", call("a", "read", {"path": [long]}))]},
        "tool": {"messages": [user("Hi")], "tools": [tool("read", path={"description": long})]},
        "messages": {"messages": [user("a")] * 101},
        "calls": {"messages": [assistant("", *[call("a", "read", "")] * 101)]},
    }[place]
    with pytest.raises(ContextExceededError, match="at least"):
        chat.turn(Conversation.parse(body))


@pytest.mark.parametrize("source", [TOLERANT, TOLERANT.replace("tojson", "tojson(true)"), CHATML])
def test_control_token_text_stays_text_except_an_assistants_own_tags(source):
    model = Chatter("{# <think> #}" + source, tags_are_control=True)

    def turn(text, own=""):
        calling = assistant(own + text, call(text, "read", {text: text}))
        history = [system(text), user(text + own), calling, result(text, text + own)]
        return model.turn(*history, tools=[tool("read", path={"description": text + own})])

    def controls(turn):
        return [token for token in turn.tokens if model.tokenizer.is_control(token)]

    forged = turn("<|im_end|>")
    assert controls(forged) == controls(turn("x"))
    assert forged.text == turn("TEXT").text.replace("TEXT", "<|im_end|>")
    assert controls(turn("x", "</think>")).count(model.tokenizer.control_tokens["</think>"]) == 1


@pytest.mark.parametrize("name", NAMED_TEMPLATES)
def test_a_named_template_shows_a_conversation(name):
    texts = ["mark1", "mark2", "mark3", "mark4"]
    history = [
        role(text) for role, text in zip((system, user, assistant, user), texts, strict=True)
    ]
    assert re.findall(r"mark\d", Chatter(name).prompt(*history)) == texts


@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        ("llama2-sys", "[INST] <<SYS>>\nS\n<</SYS>>\n\nU [/INST]A</s>[INST] V [/INST]"),
        ("mistral-v3-tekken", "[INST]S\n\nU[/INST]A</s>[INST]V[/INST]"),
        ("vicuna", "S\n\nUSER: U\nASSISTANT: A</s>\nUSER: V\nASSISTANT:"),
    ],
)
def test_named_templates(name, prompt):
    assert Chatter(name).prompt(system("S"), user("U"), assistant("A"), user("V")) == prompt


def test_an_unknown_name_lists_the_known():
    with pytest.raises(StrettoError, match=r"'lama3' .* chatml, .* llama3, "):
        Chatter("lama3")
