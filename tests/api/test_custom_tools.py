"""OpenAI's custom tools: their text, and the grammars that hold it."""

import json
import re
from dataclasses import replace

import openai
import pytest
from support.chat import Chatter, read, user
from support.scripted import call

from stretto.api.conversing import ChatBody
from stretto.chat.replies.formats import CALL_FORMATS
from stretto.chat.replies.grammar import reply_grammar
from stretto.chat.template import CHATML
from stretto.core.errors import RequestError
from stretto.sampling.regular import lark_to_regex

FORMATS = {form.name: form for form in CALL_FORMATS}
PATCH = r"""
start: "*** Begin" LF change+ "*** End" LF?  // as an agent's patches are
change: "@@ " /(.+)/ LF line* -> edit
      | "drop " PATH LF
line: ("+" | "-") /(.*)/ LF
PATH: ("a".."z" | "/")~1..8

%import common.LF
"""
SUM = """
start: term (SIGN term)*
?term: NUMBER | "pi"i ["!"]
SIGN: "+" | "-"
%import common (NUMBER, WS_INLINE)
%ignore WS_INLINE
"""


def custom(name, syntax=None, definition=""):
    grammar = {"type": "grammar", "grammar": {"syntax": syntax, "definition": definition}}
    return {"type": "custom", "custom": {"name": name, **({"format": grammar} if syntax else {})}}


@pytest.mark.parametrize("name", ["json-in-tags", "qwen-xml", "glm-xml", "gemma"])
@pytest.mark.parametrize("control", [False, True])
@pytest.mark.parametrize(
    ("syntax", "definition", "good", "bad"),
    [
        ("lark", PATCH, '*** Begin\n@@ é.py\n+\t"a\\b"\n-\ndrop a/b\n*** End\n', "*** Begin\n+a"),
        ("lark", SUM, "1.5 + PI! -2", "1 + + 2"),
        ("regex", r"^\d+/[$^]$|^no\$$", "12/$", "12/$x"),
        ("regex", "a\nb", "a\nb", "ab"),
        ("lark", 'start: "(" start ")" | "x"', "(anything", None),
        ("regex", "(unclosed", "anything", None),
    ],
    ids=["patch", "sum", "regex", "line break", "recursive", "invalid"],
)
def test_a_grammar_holds_the_input_in_each_syntax(name, control, syntax, definition, good, bad):
    model, tools = Chatter(CHATML, control), [custom("f", syntax, definition)]
    turn = model.chat.turn(ChatBody.parse({"messages": [user("Hi")], "tools": tools}))
    assert json.dumps(definition)[1:-1] in turn.text
    assert "pattern" not in turn.text
    expected = replace(turn.expected, calls=FORMATS[name])
    grammar = reply_grammar(expected, model.tokenizer.control_tokens)
    turn, calls = replace(turn, expected=expected, grammar=grammar), [("f", {"input": good})]
    assert model.allows(turn, FORMATS[name].spell(calls))
    assert read(turn, FORMATS[name].spell(calls))[2] == calls
    assert bad is None or not model.allows(turn, FORMATS[name].spell([("f", {"input": bad})]))


@pytest.mark.parametrize(
    "grammar",
    [
        "start: other",
        "start: %json {}",
        "start: r0\n" + "".join(f"r{n}: r{n + 1} r{n + 1}\n" for n in range(60)) + 'r60: "a"',
        "start: r0\n" + "".join(f"r{n}: r{n + 1}\n" for n in range(3000)),
    ],
    ids=["undefined", "extension", "wide", "deep"],
)
def test_a_grammar_that_is_no_regex_is_known_as_such(grammar):
    with pytest.raises(ValueError, match=r"expanded|large"):
        lark_to_regex(grammar)


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_chat_completions_call_a_custom_tool(scripted, stream):
    text, function = 'a "b"\n🦉', {"type": "function", "function": {"name": "stop"}}
    scripted.say(call("note", json.dumps({"input": text})) + call("stop", "{}"))
    request = {"model": "any", "messages": [user("Go")], "tools": [custom("note"), function]}
    completions = scripted.openai.chat.completions
    if stream:
        # The SDK's type of a chunk has no custom calls yet, so it is read as by default, unchecked.
        lenient = openai.OpenAI(base_url=scripted.openai.base_url, api_key="none")
        with lenient, lenient.chat.completions.create(stream=True, **request) as chunks:
            deltas = [d for chunk in chunks for d in chunk.choices[0].delta.tool_calls or []]
        first, *rest = (dict(delta) for delta in deltas if delta.index == 0)
        first["custom"]["input"] += "".join(delta["custom"]["input"] for delta in rest)
    else:
        first, second = completions.create(**request).choices[0].message.tool_calls
        assert second.function.name == "stop"
        first = first.to_dict()
    assert (first["type"], first["custom"]) == ("custom", {"name": "note", "input": text})


def test_a_custom_tool_can_be_chosen():
    named = {"type": "custom", "custom": {"name": "b"}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}}
    for choice in named, allowed:
        given = {"messages": [user("Hi")], "tools": [*map(custom, "ab")], "tool_choice": choice}
        functions, is_required, _ = ChatBody.parse(given).choice()
        assert ([each.name for each in functions], is_required) == (["b"], True)


@pytest.mark.parametrize(
    ("tool", "field"), [({"type": "custom"}, "custom"), (custom('a"'), "custom.name")]
)
def test_a_mistake_in_a_custom_tool_names_its_field(tool, field):
    with pytest.raises(RequestError, match=re.escape(f"tools[0].{field}: ")):
        ChatBody.parse({"messages": [user("Hi")], "tools": [tool]})
