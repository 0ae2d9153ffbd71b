"""Tool calls in every format: read as they are written, and held to their schemas."""

import functools
import json
import random
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.chat import Chatter, assistant, parts_of, read, tool, user

from stretto.chat.parts import Answer, Arguments, Call
from stretto.chat.replies.formats import CALL_FORMATS
from stretto.chat.replies.grammar import reply_grammar
from stretto.chat.replies.shapes import first_literal
from stretto.chat.template import CHATML
from stretto.core.errors import RequestError
from stretto.sampling.grammar import Parser
from stretto.sampling.guide import Guide, Phase

FORMATS = {form.name: form for form in CALL_FORMATS}
TEXT = {"type": "string"}
WRITE = tool(
    "write",
    ["path"],
    path=TEXT,
    text=TEXT,
    mode={"enum": ["a", "a<b", "a\n"]},
    line={"type": "integer", "minimum": 1},
    force={"type": "boolean"},
    note={"type": ["string", "null"]},
    edits={"type": "array", "items": {"type": "object", "properties": {"old": TEXT}}},
)
TOOLS = [WRITE, tool("write_all"), tool("stop")]
ARGUMENTS = {
    "path": "0042",
    "text": '\n\t a "b" \\n <i>é</i> {x: [1]}\n\n',
    "mode": "a",
    "line": 12,
    "force": False,
    "note": None,
    "edits": [{"old": "</b> true"}, {}],
}
CALLED = '<tool_call>\n{"name": "write", "arguments": {"path": "a"}}\n</tool_call>'
CALLS = [("write", {"path": "a"})]
THINKER = "{# <think> </think> #}" + CHATML

every_format = pytest.mark.parametrize("name", FORMATS)
every_vocabulary = pytest.mark.parametrize("control", [False, True], ids=["text", "control"])
every_tagged = pytest.mark.parametrize(
    "name", ["qwen-xml", "seed-xml", "glm-xml", "dsml-tool-calls"]
)
every_syntax = pytest.mark.parametrize(
    "name", ["json-in-tags", "qwen-xml", "glm-xml", "dsml-tool-calls", "gemma"]
)


@functools.cache
def chatter(control=False, template=CHATML):
    return Chatter(template, control)


def turn_in(name, control=False, tools=TOOLS, template=CHATML, **fields):
    model = chatter(control, template)
    turn = model.turn(tools=tools, **{"parallel_tool_calls": True, **fields})
    expected = replace(turn.expected, calls=FORMATS[name])
    tags = model.tokenizer.control_tokens
    return replace(turn, expected=expected, grammar=reply_grammar(expected, tags))


def spelled(name, *calls):
    return FORMATS[name].spell(calls)


@every_format
def test_calls_parse_back_and_fit_the_grammar(name):
    calls = [("write", ARGUMENTS), ("write_all", {})][: 1 + (FORMATS[name].separator is not None)]
    before = "Let me see." if FORMATS[name].marker else ""
    reply = f"{before}\n{spelled(name, *calls)}"
    assert read(turn_in(name), reply) == ("", before, calls)
    assert all(chatter(control).allows(turn_in(name, control), reply) for control in (False, True))


@every_format
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_an_opened_call_is_held_to_its_schema(name, choice):
    turn = turn_in(name, True, tool_choice=choice)

    def allows(arguments):
        return chatter(True).allows(turn, spelled(name, ("write", arguments)))

    assert allows({"path": "a", "mode": "a<b"})
    assert allows({"path": "a", "mode": "a\n", "note": "b"})
    for wrong in ({"mode": "b"}, {"line": 0}, {"line": "x"}, {"force": 1}, {"other": 1}):
        assert not allows({"path": "a", **wrong})
    assert not allows({"text": "a"})


@every_syntax
def test_arguments_come_in_any_order_but_once(name):
    turn, allows = turn_in(name), chatter().allows
    reply = spelled(name, ("write", {"line": 1, "text": "a", "path": "b"}))
    assert allows(turn, reply)
    assert not allows(turn, reply.replace("text", "path"))


@every_syntax
@every_vocabulary
def test_a_strings_length_and_pattern_hold(name, control):
    short, digits = TEXT | {"maxLength": 3}, TEXT | {"pattern": "^[0-9/]+$"}
    turn = turn_in(name, control, [tool("f", short=short, digits=digits)])
    for arguments, fits in [
        ({"short": "abc", "digits": "1/2"}, True),
        ({"short": "abcd"}, False),
        ({"digits": "1a"}, False),
    ]:
        assert chatter(control).allows(turn, spelled(name, ("f", arguments))) == fits


@every_syntax
@pytest.mark.parametrize(
    "odd",
    [
        {"$ref": "https://example.invalid/schema"},
        {"$ref": "#/properties/x"},
        {"type": "text"},
        {"type": "string", "pattern": "(?<=a)(b"},
        {"type": "string", "minLength": 5, "maxLength": 1},
        {"type": "array", "items": [], "minItems": "many"},
        {"anyOf": [{"$ref": "#/properties/x"}] * 2},
        {"enum": []},
        {"properties": [], "required": 7},
        7,
    ],
    ids=str,
)
def test_a_schema_that_cannot_be_enforced_is_not_refused(name, odd):
    turn = turn_in(name, tools=[tool("odd", x=odd), WRITE], tool_choice="required")
    assert chatter().allows(turn, spelled(name, ("odd", {})))
    assert not chatter().allows(turn, spelled(name, ("write", {"line": 1})))


@every_syntax
def test_references_are_followed(name):
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}
    declared = tool("f", code={"$ref": "#/$defs/code"}, node={"$ref": "#/$defs/node"})
    declared["function"]["parameters"]["$defs"] = {"code": {"enum": ["7"]}, "node": node}
    turn, arguments = turn_in(name, tools=[declared]), {"code": "7", "node": {"next": {"next": {}}}}
    assert read(turn, spelled(name, ("f", arguments)))[2] == [("f", arguments)]
    assert chatter().allows(turn, spelled(name, ("f", arguments)))
    assert not chatter().allows(turn, spelled(name, ("f", {"code": "8"})))


@every_syntax
def test_white_space_is_bounded(name):
    turn = turn_in(name, tool_choice="required")
    reply = spelled(name, ("write", {"path": "a", "edits": [{}]}))
    assert chatter().allows(turn, reply)
    for padded in (" " * 99 + reply, reply + "\n" * 99, reply.replace("[{", "[" + " " * 99 + "{")):
        assert not chatter().allows(turn, padded)


@every_syntax
@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*'\n \t"\\<>/{}é\x00', "null", "1", "</parameter>"])).map("".join))
def test_strings_are_kept_to_the_byte(name, text):
    calls = [("write", {"path": text + ".", "text": text})]
    assert read(turn_in(name), spelled(name, *calls))[2] == calls


@every_syntax
def test_arguments_stream(name):
    reply, parser = spelled(name, ("write", {"path": "x" * 50})), turn_in(name).parser()
    first, *rest = parser.feed(reply[: reply.index("xx") + 20])
    assert first == Call("write")
    assert [part.text.replace(" ", "") for part in rest] == ['{"path":"' + "x" * 20]


@every_format
def test_a_call_that_a_limit_cuts_stays_unfinished_and_is_not_text(name):
    turn, reply = turn_in(name), spelled(name, ("write", {"path": "abc", "line": 12}))
    [_, whole] = parts_of(turn, [reply])
    start = len(FORMATS[name].marker) or reply.index(" {") + 2
    for length in range(start, reply.rindex("12") + 2):
        parts = parts_of(turn, reply[:length], complete=False)
        assert not any(isinstance(part, Answer) for part in parts)
        assert all(whole.text[:-1].startswith(part.text) for part in parts[1:])


@every_format
def test_whatever_a_model_writes_its_arguments_are_an_object(name):
    turn, rng = turn_in(name), random.Random(name)
    reply = spelled(name, ("write", ARGUMENTS))
    for _ in range(25):
        at, other = rng.randrange(len(reply)), rng.randrange(len(reply))
        junk = rng.choice(["", '"', "\\", "}", "[" * 99, "1e999", "\n", reply[other : other + 30]])
        broken = reply[:at] + junk + rng.choice([reply[at + rng.randrange(4) :], ""])
        parts = parts_of(turn, [broken])
        assert parts == parts_of(turn, broken)
        for part, following in zip(parts, [*parts[1:], None], strict=True):
            if isinstance(part, Call):
                assert isinstance(following, Arguments)
                assert isinstance(json.loads(following.text, parse_constant=pytest.fail), dict)


def test_a_listed_string_stays_one_beside_other_types():
    turn = turn_in("qwen-xml", tools=[tool("f", x={"enum": ["1", 2]})])
    for calls in ([("f", {"x": "1"})], [("f", {"x": 2})]):
        assert read(turn, spelled("qwen-xml", *calls))[2] == calls


def test_a_number_beyond_floats_does_not_lose_the_other_arguments():
    reply = CALLED.replace('{"path"', '{"line": 1e999, "path"')
    [(_, arguments)] = read(turn_in("json-in-tags"), reply)[2]
    assert arguments == {"line": sys.float_info.max, "path": "a"}


def test_a_letter_may_be_written_as_an_escape():
    assert chatter().allows(turn_in("json-in-tags"), CALLED.replace('"a"', r'"\u00e9"'))


def test_values_are_typed_by_the_schema():
    def value(key, text):
        reply = spelled("qwen-xml", ("write", {key: text}))
        return read(turn_in("qwen-xml"), reply)[2][0][1][key]

    assert [value("path", text) for text in ("12", "null", "[1]")] == ["12", "null", "[1]"]
    assert [value("note", text) for text in ("12", "null", "nullable")] == ["12", None, "nullable"]
    assert [value("force", "True"), value("line", " 3 "), value("line", "x")] == [True, 3, "x"]
    assert value("edits", "[{'old': None}]") == [{"old": None}]
    assert value("edits", [{"old": "</parameter></function>"}]) == [
        {"old": "</parameter></function>"}
    ]


@pytest.mark.parametrize(
    "form",
    [
        spelled("qwen-xml", *CALLS),
        spelled("glm-xml", *CALLS),
        "<function=write>\n<parameter=path>\na\n</parameter>\n</function>",
        '<function=write>{"path": "a"}</function>',
        'write(path="a")',
        "<tool_code>\nwrite(path='a')\n</tool_code>",
        '<tool_code>{"name": "write", "args": {"path": "a"}}</tool_code>',
        '<tool_call>{"arguments": {"path": "a"}, "name": "write"}</tool_call>',
        'call:write{path:<|"|>a<|"|>}',
        '{"name": "write", "parameters": {"path": "a"}}',
        '[{"function": {"name": "write", "arguments": "{\\"path\\":\\"a\\"}"}}]',
        '```json\n{\n  "name": "write",\n  "arguments": {"path": "a"}\n}\n```',
    ],
)
def test_a_call_in_another_form_is_recovered_only_if_it_ends_the_reply(form):
    turn = chatter().turn(tools=TOOLS)
    assert read(turn, f"I will write.\n\n{form}\n") == ("", "I will write.", CALLS)
    for prose in (f"Like so:\n{form}\nShall I?", form.replace("write", "erase"), form[:-20]):
        assert read(turn, prose) == ("", prose, [])
    assert read(turn, form, complete=False) == ("", form, [])


@pytest.mark.parametrize(
    "prose",
    [
        'You could call write(path="a")',
        'The form is {"name": "write", "arguments": {"path": "a"}}',
        '{"name": "write", "version": "1.0"}',
        "write(path)",
        'For example:\n```python\nwrite(path="a")\n```',
        '{"path": "a"}',
        "  a < b \n\n",
    ],
)
def test_prose_is_not_a_call(prose):
    assert read(chatter().turn(tools=TOOLS), prose) == ("", prose, [])


@pytest.mark.parametrize("name", ["json-in-tags", "qwen-xml", "glm-xml", "gemma", "mistral"])
@every_vocabulary
@pytest.mark.parametrize(
    "prose",
    [
        "Calls are in `MARKER` tags.",
        "Calls are in ``a ` MARKER`` tags.",
        "For example:\n```\nCALL\n```\nShall I?",
        "````md\n```\nCALL\n```\n````\nShall I?",
        "```\nCALL\n```",
        "```python\nx = 1\n```",
        "A stray ` ends with its line.",
    ],
)
def test_a_marker_in_code_is_text_and_a_call_may_follow(name, control, prose):
    turn, example = turn_in(name, control), spelled(name, ("stop", {}))
    prose = prose.replace("MARKER", FORMATS[name].marker).replace("CALL\n", f"{example}\n")
    reply = f"{prose}\n{spelled(name, *CALLS)}"
    assert read(turn, f"{prose}\nNo.") == ("", f"{prose}\nNo.", [])
    assert read(turn, reply) == ("", prose, CALLS)
    assert chatter(control).allows(turn, reply)
    assert not chatter(control).allows(turn, reply.replace("path", "route"))


@pytest.mark.parametrize("reply", [f"```xml\n{CALLED}\n```\n", f"```\n{CALLED}"])
def test_a_fenced_call_that_ends_the_reply_is_recovered(reply):
    assert read(turn_in("json-in-tags"), f"So:\n{reply}") == ("", "So:", CALLS)


def test_a_call_after_code_that_was_left_open_is_recovered():
    assert read(turn_in("json-in-tags"), f"```sh\nls\n{CALLED}") == ("", "```sh\nls", CALLS)


@every_tagged
@every_vocabulary
@pytest.mark.parametrize(
    "text", ["a\nTAG\nb", 's = "TAG"', "TAG", "TAG\n  <p>TAG\n </p>", "TAG\n<p>TAG</a>TAG<a>TAG\n"]
)
def test_a_string_may_hold_its_closing_tag(name, control, text):
    text = text.replace("TAG", FORMATS[name].arguments.closing)
    turn = turn_in(name, control, [tool("f", ["a"], a=TEXT, b=TEXT)])
    for keys in ("a", "ab", "ba"):
        calls = [("f", dict.fromkeys(keys, text))]
        assert chatter(control).allows(turn, spelled(name, *calls))
        assert control or read(turn, spelled(name, *calls))[2] == calls
    for keys in ("b", "ac", "abc"):
        assert not chatter(control).allows(turn, spelled(name, ("f", dict.fromkeys(keys, text))))


@every_tagged
@pytest.mark.parametrize("limit", [{"maxLength": 40}, {"minLength": 1}, {"pattern": "^x"}], ids=str)
def test_a_limited_string_may_hold_its_closing_tag(name, limit):
    limited = {"anyOf": [TEXT | limit, {"type": "null"}]}
    turn = turn_in(name, tools=[tool("f", ["b"], a=limited, b=TEXT | limit)])
    text = f"x{FORMATS[name].arguments.closing}"
    for calls in ([("f", {"a": text, "b": f"{text}\ny"})], [("f", {"b": text, "a": None})]):
        assert chatter().allows(turn, spelled(name, *calls))
        assert read(turn, spelled(name, *calls))[2] == calls


@pytest.mark.parametrize("name", ["qwen-xml", "glm-xml", "gemma"])
@pytest.mark.parametrize("limit", [{}, {"minLength": 5, "pattern": "[a-z]"}], ids=str)
def test_masks_in_a_long_counted_string_stay_within_the_limits(name, limit):
    turn = turn_in(name, tools=[tool("f", a=TEXT | {"maxLength": 1000} | limit)])
    parser = Parser(turn.grammar, chatter().tokenizer)
    for token in chatter().tokenizer.encode(spelled(name, ("f", {"a": "a </parameter> b"}))):
        assert parser.mask()[token]
        parser.accept([token])


@every_tagged
@every_vocabulary
def test_a_false_start_after_a_string_is_no_part_of_it(name, control):
    form, calls = FORMATS[name], [("f", {"b": "1", "a": "2"})]
    turn = turn_in(name, control, [tool("f", ["a"], a=TEXT, b=TEXT)])
    closing = form.arguments.closing
    first, second, rest = spelled(name, *calls).split(closing)
    end, go_on = first_literal(form.tail), first_literal(form.arguments.opening)
    reply = f"{first}{closing}\n{end}{second}{closing}\n{go_on}{rest}"
    assert chatter(control).allows(turn, reply)
    assert read(turn, reply) == ("", "", calls)
    for length in range(len(first), len(reply)):
        assert not any(isinstance(p, Answer) for p in parts_of(turn, [reply[:length]], False))


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_slash_may_be_written_as_an_escape(choice):
    turn, reply = (
        turn_in("json-in-tags", tool_choice=choice),
        CALLED.replace('"a"', r'"\/a\\\/\\/"'),
    )
    assert chatter().allows(turn, reply)
    assert read(turn, reply)[2] == [("write", {"path": r"/a\/\/"})]
    assert not chatter().allows(turn, CALLED.replace("</", r"<\/"))


def test_a_start_tag_in_a_string_opens_no_reasoning():
    model = chatter(template=THINKER)
    turn = model.turn(tools=TOOLS, tool_choice="required", thinking_budget_tokens=0)
    guide = Guide(turn.grammar, turn.reasoning, model.tokenizer)
    for token in model.tokenizer.encode(CALLED.replace('"a"', '"<think>a"')):
        assert not guide.forced()
        guide.make(guide.move(token))


@every_syntax
def test_nested_arguments_come_in_any_order_but_once(name):
    edit = {"properties": {"old": TEXT, "new": TEXT, "count": {"type": "integer"}}}
    edits = {"type": "array", "items": {"$ref": "#/$defs/edit"}, "maxItems": 2}
    declared = tool("f", ["path"], path=TEXT, edits={"anyOf": [edits, {"type": "null"}]})
    declared["function"]["parameters"]["$defs"] = {"edit": edit | {"required": ["old"]}}
    turn, one = turn_in(name, tools=[declared]), {"count": 1, "new": "b", "old": "a"}
    for value, fits in [([one], True), (None, True), ([{"new": "b"}], False), ([one] * 3, False)]:
        assert chatter().allows(turn, spelled(name, ("f", {"edits": value, "path": "p"}))) == fits
    twice = spelled(name, ("f", {"edits": [one], "path": "p"})).replace("new", "old")
    assert not chatter().allows(turn, twice)


@every_syntax
def test_an_open_object_takes_other_keys_and_still_holds_its_own(name):
    declared = tool("f", a={"type": "integer"}, b=TEXT)
    declared["function"]["parameters"]["additionalProperties"] = True
    turn = turn_in(name, tools=[declared])
    for arguments in ({}, {"c": 1}, {"b": "x", "a": 1, "ab": [1]}):
        assert chatter().allows(turn, spelled(name, ("f", arguments)))
    if name == "json-in-tags":
        assert not chatter().allows(turn, spelled(name, ("f", {"a": "x"})))


@every_syntax
@pytest.mark.parametrize("keyword", ["oneOf", "anyOf", "allOf", "if"])
def test_properties_combine_with_those_of_branches(name, keyword):
    code = {"properties": {"code": TEXT}, "required": ["code"]}
    size = {"properties": {"size": {"type": "integer"}}}
    parts = {"if": {"required": ["path"]}, "then": code, "else": size}
    declared = tool("f", ["path"], path=TEXT)
    declared["function"]["parameters"] |= parts if keyword == "if" else {keyword: [code, size]}
    turn = turn_in(name, tools=[declared])
    for arguments in ({"code": "12", "path": "a"}, {"path": "a", "size": 1, "code": "12"}):
        assert chatter().allows(turn, spelled(name, ("f", arguments)))
        assert read(turn, spelled(name, ("f", arguments)))[2] == [("f", arguments)]
    for wrong in ({"code": "1"}, {"path": "a", "code": "1", "size": "x"}):
        assert not chatter().allows(turn, spelled(name, ("f", wrong)))


def test_json_arguments_fit_one_branch():
    declared = tool("f", a=TEXT, b=TEXT)
    declared["function"]["parameters"]["oneOf"] = [{"required": [key]} for key in "ab"]
    turn = turn_in("json-in-tags", tools=[declared])
    for arguments in ({"a": ""}, {"b": ""}, {}):
        reply = spelled("json-in-tags", ("f", arguments))
        assert chatter().allows(turn, reply) == bool(arguments)


@pytest.mark.parametrize("name", [name for name, form in FORMATS.items() if form.marker])
@every_vocabulary
def test_a_marker_that_no_call_follows_is_prose(name, control):
    turn, marker = turn_in(name, control), FORMATS[name].marker
    prose = f"{marker} opens a call. Write {marker}...</x>, or {marker}{{...}} or {marker}\n- so."
    reply = f"{prose} {spelled(name, *CALLS)}"
    assert read(turn, prose) == ("", prose, [])
    assert read(turn, reply) == ("", prose, CALLS)
    assert chatter(control).allows(turn, reply)
    assert not chatter(control).allows(turn, reply.replace("path", "route"))


def test_a_marker_on_its_own_line_opens_a_call():
    model, turn = chatter(), turn_in("json-in-tags")
    guide = Guide(turn.grammar, turn.reasoning, model.tokenizer)
    for token in model.tokenizer.encode("So:\n<tool_call>\n"):
        guide.make(guide.move(token))
    assert not guide.move(model.tokenizer.encode("No")[0])


@pytest.mark.parametrize("form", [f"```xml\n{CALLED}\n```", f"```\n{CALLED}", 'write(path="a")'])
def test_a_call_that_is_announced_as_an_example_is_text(form):
    turn = turn_in("json-in-tags")
    for words in (
        "For example:",
        "Use it, e.g. so:",
        "**Example:**",
        "A call would look like this:",
    ):
        assert read(turn, f"{words}\n\n{form}") == ("", f"{words}\n\n{form}", [])
    for words in ("I will write an example.txt:", "That was an example. Now:"):
        assert read(turn, f"{words}\n{form}") == ("", words, CALLS)


def test_the_trigger_keeps_only_the_end_of_a_reply_and_still_knows_its_code():
    model, turn = chatter(), turn_in("json-in-tags")
    code = f"```\n{f'{CALLED} ' * 50}\n```\n"
    guide = Guide(turn.grammar, turn.reasoning, model.tokenizer)
    for token in model.tokenizer.encode(code):
        guide.make(guide.move(token))
        assert guide.place.phase is Phase.WAITING
        assert len(guide.place.seen.text) < 1100 < len(code)
    assert model.allows(turn, code + CALLED)
    assert not model.allows(turn, code + CALLED.replace("path", "route"))


@every_syntax
@every_vocabulary
@pytest.mark.parametrize("choice", ["required", {"function": {"name": "write"}}], ids=str)
def test_a_required_call_may_end_unclosed_reasoning(name, control, choice):
    model, called = chatter(control, THINKER), spelled(name, *CALLS)
    turn = turn_in(name, control, template=THINKER, tool_choice=choice)

    def ends(thought):
        """Whether the model may stop there. If not, it gets the end tag."""
        guide = Guide(turn.grammar, turn.reasoning, model.tokenizer)
        for token in model.tokenizer.encode(f"<think>{thought}"):
            guide.make(guide.move(token))
        forced = guide.forced(model.tokenizer.eos)
        assert bool(guide.move(model.tokenizer.eos)) != bool(forced)
        assert not forced or forced[0] == guide.thinking.closing[0]
        return not forced

    for thought in ("Go.", f"Is it {called}? Yes."):
        assert ends(f"{thought}\n{called}")
        assert control or read(turn, f"<think>{thought}\n{called}") == (thought, "", CALLS)
    broken = called[: called.index("path") + 4]
    for thought in ("Go.", f"{called} No.", called.replace("path", "text"), broken + called):
        assert not ends(thought)


@pytest.mark.parametrize(
    "reply",
    [
        '{"name": "write", "arguments": {"edits": ["TEXT"]}}',
        'write(edits=["TEXT"])',
        '<function=write>{"edits": ["TEXT"]}</function>',
        "<function=write><parameter=edits>['TEXT']</parameter></function>",
    ],
)
def test_a_lone_surrogate_in_arguments_is_replaced(reply):
    reply = reply.replace("TEXT", r"\ud83d \ud83d\ude00\ude00")
    assert read(turn_in("json-in-tags"), reply)[2] == [("write", {"edits": ["\ufffd 😀\ufffd"]})]


def test_bare_arguments_call_the_only_tool():
    turn = chatter().turn(tools=[WRITE])
    assert read(turn, '{"path": "a"}') == ("", "", CALLS)
    assert read(turn, '{"path": "a", "size": 1}')[2] == read(turn, '{"line": 1}')[2] == []


def test_a_call_that_ends_unclosed_reasoning_is_recovered():
    turn = chatter(template=THINKER).turn(tools=TOOLS)
    assert read(turn, f"<think>Go.\n{CALLED}") == ("Go.", "", CALLS)
    assert read(turn, f"<think>{CALLED} No.</think>Hi") == (f"{CALLED} No.", "Hi", [])


def test_text_that_is_no_call_is_not_held_back():
    parser = chatter().turn(tools=TOOLS).parser()
    text = 'Here:\n```json\n{"colour": "red'
    assert parser.feed(text) == [Answer(text)]


def test_choices():
    model, stop = chatter(), spelled("json-in-tags", ("stop", {}))
    named = {"type": "function", "function": {"name": "stop"}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}}
    legacy = {"functions": [each["function"] for each in TOOLS], "function_call": {"name": "stop"}}
    for fields in ({"tool_choice": named}, {"tool_choice": allowed}, legacy):
        turn = model.turn(**({} if fields is legacy else {"tools": TOOLS}), **fields)
        assert model.allows(turn, stop)
        assert not any(model.allows(turn, wrong) for wrong in (CALLED, "", f"Well. {stop}"))

    none = model.turn(tools=TOOLS, tool_choice="none")
    assert (none.grammar, read(none, CALLED)) == (None, ("", CALLED, []))
    assert none.tokens == model.turn(tools=TOOLS).tokens
    for is_parallel in (False, True):
        turn = model.turn(tools=TOOLS, parallel_tool_calls=is_parallel)
        assert model.allows(turn, f"{CALLED}\n{stop}") == is_parallel


def test_a_prefill_can_open_a_call():
    turn = chatter().turn(user("Hi"), assistant("So: <tool_call>"), tools=TOOLS)
    rest = CALLED.removeprefix("<tool_call>")
    assert (turn.prefill, read(turn, rest)) == ("So: ", ("", "", CALLS))
    assert chatter().allows(turn, rest)
    assert not chatter().allows(turn, "Hello")


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": "always"}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "erase"}}}, "tool_choice"),
        ({"tools": [{"type": "function"}]}, "tools[0].function"),
        ({"tools": [tool('a"b')]}, "tools[0].function.name"),
        ({"tools": [tool("f", x=json.loads("[" * 200 + "]" * 200))]}, "tools"),
        ({"response_format": {"type": "yaml"}}, "response_format"),
        ({"response_format": {"type": "json_object", "schema": 1}}, "response_format"),
        ({"chat_template_kwargs": {"enable_thinking": "false"}}, "chat_template_kwargs"),
    ],
)
def test_mistakes_name_their_field(fields, field):
    with pytest.raises(RequestError) as refusal:
        chatter().turn(**fields)
    assert refusal.value.field == field
