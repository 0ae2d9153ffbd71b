"""Grammars of each kind, eager and lazy."""

import json
import re

import jsonschema
import pytest

from stretto.core.constraints import Grammar, Trigger
from stretto.core.errors import RequestError
from stretto.sampling.grammar import Parser


@pytest.fixture
def accepts(tokenizer):
    def accepts(kind, grammar, text):
        parser = Parser(Grammar(kind, grammar), tokenizer)
        for token in [*tokenizer.encode(text), tokenizer.eos]:
            assert parser.allows(token) == parser.mask()[token]
            if not parser.allows(token):
                return False
            if token != tokenizer.eos:
                parser.accept([token])
        return True

    return accepts


@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        ('root ::= [a-z]+ "ing"', "singing", "sing!"),
        ('root ::= w "ing" | "(" root ")"\nw ::= [a-z]+', "((ink" + "ing))", "(sing"),
        ('# note\nroot ::= (\n "a" | # more\n "b"\n){2,3} tail-1\ntail-1 ::= | "."', "ab.", "a."),
        (r'root ::= "\x41\u00e9\U0001F989\n\"\\" [^\]\n-] [/^&~[]', 'Aé🦉\n"\\x[', 'Aé🦉\n"\\-['),
        ('root ::= . . "x"{0} "y"{2,}', "\n鯨yyy", "\n鯨xyy"),
        ('root ::= "a"+? "b"', "b", "c"),
        ('root ::= root "+" root | "1"', "1+1+1", "1+"),
        ("root ::= <think> !</think>* </think>", "<think>so</think>", "<think>so"),
        ("%llguidance {}\nstart: /a+/", "aa", "b"),
    ],
)
@pytest.mark.parametrize("unused", ["", "\nloop ::= loop loop | [a]"], ids=["as is", "recursive"])
def test_gbnf_means_what_it_does_in_llama_cpp(accepts, grammar, good, bad, unused):
    grammar += "" if grammar.startswith("%") else unused
    assert accepts("gbnf", grammar, good)
    assert not accepts("gbnf", grammar, bad)


def test_only_control_tokens_are_special(accepts, tokenizer):
    control = tokenizer.control_tokens["<|im_start|>"]
    assert accepts("lark", f'start: <[{control}]> "<think>"', "<|im_start|><think>")
    assert not accepts("regex", ".*", "<|im_start|>")


def test_any_end_token_ends_a_complete_grammar(tokenizer):
    parser = Parser(Grammar("regex", "a"), tokenizer)
    assert not any(map(parser.allows, tokenizer.end_tokens))
    parser.accept(tokenizer.encode("a"))
    assert set(parser.mask().nonzero()[0]) == tokenizer.end_tokens
    assert all(map(parser.allows, tokenizer.end_tokens))


SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {
        "shade": {"$ref": "#/$defs/shade"},
        "name": {"type": "string", "maxLength": 4, "format": "nickname"},
        "tags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2, "x-order": 1},
    },
    "required": ["shade", "name", "tags"],
    "$defs": {"shade": {"oneOf": [{"const": "red"}, {"enum": [1, None]}]}},
}


@pytest.mark.parametrize("seed", range(8))
def test_a_random_model_ends_its_json(write, seed):
    reply = write(json_schema=SCHEMA, seed=seed, temperature=2, n_predict=200)
    assert reply.reason == "end"
    jsonschema.validate(json.loads(reply.text), SCHEMA)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "STRING", "nullable": True}, "null", "1"),
        ({"type": "string", "pattern": "^(?!x).*$"}, '"a"', "1"),
        ({"type": "number", "maximum": 1.7e308, "required": True}, "1.5", "true"),
        ({"type": "array", "items": {"$ref": "#"}}, "[[], [[]]]", "[1]"),
        ({"properties": {"a": {}}}, '{\n  "a": 1\n}', '{"b": 1}'),
        ({"allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}, '{"a":1,"b":2}', "{"),
        ({"type": "string"}, r'"\u00e9"', r'"\u00g9"'),
        ({"type": "object"}, "{ }", "{\n\n\n}"),
    ],
)
@pytest.mark.parametrize("in_lark", [False, True])
def test_schemas_as_agents_write_them(accepts, schema, good, bad, in_lark):
    text = json.dumps(schema)
    grammar = (
        ("lark", f'start: "%json {{"? v\nv: %json {text}') if in_lark else ("json_schema", text)
    )
    assert accepts(*grammar, good)
    assert not accepts(*grammar, bad)


def test_the_reply_does_not_depend_on_who_draws(write):
    options = {"regex": r"[a-m ]{5,30}\d"}
    native, by_python = write(**options), write(**options, logit_bias=[[9, 0]])
    assert re.fullmatch(options["regex"], native.text)
    assert native.ids == by_python.ids


def test_a_grammar_outranks_a_bias(write, letters):
    reply = write(grammar='root ::= "a"', ignore_eos=True, logit_bias=[[*letters("a"), False]])
    assert (reply.text, reply.reason) == ("a", "end")


def chain(count):
    return {
        "$ref": "#/$defs/0",
        "$defs": {str(n): {"$ref": f"#/$defs/{n + 1}"} for n in range(count)},
    }


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("grammar", "root ::= 'a'", "line 1"),
        ("grammar", "root ::= other", "'other' is not defined"),
        ("grammar", 'root ::= ("a"', "still open"),
        ("grammar", 'root ::= "a"{3,2}', "must rise"),
        ("grammar", r'root ::= "\ud800"', "not a character"),
        ("grammar", "root ::= <[99999]>", "too large"),
        ("grammar", "root ::= root", "no text"),
        ("grammar", "root ::= " + "(" * 100, "nest"),
        ("grammar", "root ::= " + "".join(f'"a" r{n}\nr{n} ::= ' for n in range(1100)), "chain"),
        ("grammar", "#" * 2**20 + "#", "characters"),
        ("regex", "(a", "regex"),
        ("json_schema", 7, "JSON object"),
        ("json_schema", {"type": "colour"}, "colour"),
        ("json_schema", {"$ref": "#/nowhere"}, "nowhere"),
        ("json_schema", nested(120), "nest"),
        ("json_schema", chain(1100), "chain"),
        ("json_schema", {"properties": {str(n): {} for n in range(1001)}}, "properties"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_grammar_is_refused_by_name(write, field, value, words):
    with pytest.raises(RequestError, match=words) as caught:
        write(**{field: value})
    assert caught.value.field == field
    assert "\n" not in str(caught.value)


def test_a_limit_that_a_reply_would_soon_meet_is_met_before_it(tokenizer):
    pairs = " | ".join(f"r{first} r{second}" for first in range(145) for second in range(145))
    rules = "".join(f'r{n}: "(" r{n} ")" | "{n}"\n' for n in range(145))
    grammar = f'%llguidance {{}}\nstart: "§§§§" "§§§§" pair\npair: {pairs}\n{rules}'
    with pytest.raises(RequestError, match="a reply could not go on"):
        Parser(Grammar("gbnf", grammar), tokenizer)


def test_a_schema_takes_an_escaped_slash(act, letters):
    assert act(letters(r'"a\/b"'), json_schema={"type": "string"}).text == r'"a\/b"'


def lazy(grammar, kind, value):
    return {
        "grammar": grammar,
        "grammar_lazy": True,
        "grammar_triggers": [{"type": kind, "value": value}],
    }


@pytest.mark.parametrize(
    ("kind", "value"), [(1, "elf"), (2, "e[l]f"), (2, r"s(el)f"), (3, r".*?(elf).*")]
)
@pytest.mark.parametrize("whole_tokens", [True, False])
def test_a_lazy_grammar_reads_from_its_trigger(act, letters, tokenizer, kind, value, whole_tokens):
    assert len(tokenizer.encode("self")) == 1
    script = "é self and so on" if whole_tokens else letters("é self and so on")
    assert act(script, **lazy('root ::= "elf!"', kind, value)).text == "é self!"
    assert act("free text", **lazy('root ::= "elf!"', kind, value)).text == "free text"


def test_a_token_that_pulls_a_trigger_and_runs_on_must_fit(act, letters, tokenizer):
    script = letters("a <") + tokenizer.encode("self")
    assert act(script, **lazy('root ::= "<s!"', 1, "<s")).text == "a <s!"


@pytest.mark.parametrize("named", [True, False], ids=["by id", "spelt"])
def test_a_control_token_as_a_trigger(act, tokenizer, named):
    token = tokenizer.control_tokens["<|im_start|>"]
    opening = f"<[{token}]>" if named else '"<|im_start|>"'
    grammar = Grammar("lark", f'start: {opening} "!"', (Trigger("token", token),))
    assert act("a<|im_start|>bcd", {"grammar": grammar}).text == "a!"
    assert (
        act("a<|im_start|>b", {"grammar": grammar, "preserved": {token}}).text == "a<|im_start|>!"
    )


def test_stop_strings_spare_a_call(act):
    grammar = Grammar(
        "regex", "<tool_call>a;b", (Trigger("word", "<tool_call>"),), is_for_calls=True
    )
    assert act("x<tool_call>a;b", {"grammar": grammar}, stop=[";", "x<"]).text == "x<tool_call>a;b"
    assert act("x;<tool_call>a;b", {"grammar": grammar}, stop=";").text == "x"
