"""A request's options over the server's flags, and the fields that end or report a reply."""

import json
import math
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stretto.api.settings_report import generation_settings
from stretto.chat.options import RANDOM_SEED, Options
from stretto.chat.service import Service
from stretto.core.constraints import Grammar
from stretto.core.errors import RequestError
from stretto.core.serving import ServingSettings


def flagged(service, **settings):
    return closing(Service(service.model, ServingSettings(**settings)))


def test_a_request_lies_over_the_flags(service):
    flags = {"n_predict": 9, "top_k": 3, "stop": ["x"], "regex": "a", "samplers": "kt"}
    with flagged(service, defaults=flags) as other:
        usual = other.request([1], Options.parse({"n_predict": -1, "top_k": None}))
        own = other.request([1], Options.parse({"max_tokens": 20, "stop": [], "json_schema": {}}))
        assert other.default_request().sampling.seed == RANDOM_SEED
    assert (usual.max_tokens, usual.sampling.top_k, usual.stop) == (9, 3, ("x",))
    assert (usual.grammar.kind, usual.sampling.samplers) == ("regex", ("top_k", "temperature"))
    assert (own.max_tokens, own.stop, own.grammar.kind) == (20, (), "json_schema")


@pytest.mark.parametrize("flags", [{"mirostat": 3}, {"grammar": "?"}, {"banned_regex": ["("]}])
def test_bad_flags_fail_at_the_start(service, flags):
    with pytest.raises(RequestError, match=next(iter(flags))):
        flagged(service, defaults=flags)


def test_control_tokens_show_only_if_preserved(service, act, tokenizer):
    assert act("a<|im_start|>").text == "a"
    assert act("a<|im_start|>", preserved_tokens=["<|im_start|>", "other"]).text == "a<|im_start|>"
    with flagged(service, special=True) as other:
        assert other.default_request().preserved == set(tokenizer.control_tokens.values())


def test_bad_biases_are_skipped(service, letters):
    entries = [[99999, 1], [True, 1], [1, "up"], [2], 7, [3, math.nan], [4, False], ["a", 1.5]]
    request = service.request([1], Options(logit_bias=entries))
    assert request.sampling.logit_bias == {4: -math.inf, letters("a")[0]: 1.5}


def test_a_grammar_cannot_join_the_chat_layers(service):
    with pytest.raises(RequestError, match=r"^regex: .*tools"):
        service.request([1], Options(regex="a"), grammar=Grammar("regex", "b", field="tools"))


def test_a_line_with_too_little_indentation_ends_the_reply(act):
    reply = act("if a:\n  b\n\t c\n d\n", n_indent=2)
    assert (reply.text, reply.reason) == ("if a:\n  b\n\t c\n ", "limit")


def test_past_the_time_limit_a_newline_ends_the_reply(act, letters):
    assert act(letters("ab\ncd"), t_max_predict_ms=1e-9).text == "ab\n"
    assert act(letters("ab\ncd"), t_max_predict_ms=1e9).text == "ab\ncd"


def test_probabilities_after_the_chain(write):
    options = {"top_k": 3, "top_p": 1, "min_p": 0, "temperature": 0.5, "n_probs": 5}
    raw, after = write(**options), write(**options, post_sampling_probs=True)
    assert raw.ids == after.ids
    for before, token in zip(raw.tokens, after.tokens, strict=True):
        weights = {id_: math.exp(2 * logprob) for id_, logprob in before.alternatives[:3]}
        expected = {id_: math.log(w / sum(weights.values())) for id_, w in weights.items()}
        assert dict(token.alternatives) == pytest.approx(expected, abs=1e-4)
        assert token.after_chain
        assert token.logprob == dict(token.alternatives)[token.id]


ODD = st.recursive(
    st.sampled_from(
        [-1, 0, 1, 2, 0.5, 1e-300, 1e6, 1e308, -1e308, 10**400, True, "", "a", "\ud800"]
    )
    | st.sampled_from(["(", "latin", "ai", "root ::= .*", " ", "<think>"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "value", "properties", "required", "$ref"]), inner
        )
    ),
    max_leaves=3,
)


@pytest.mark.filterwarnings("error")
@settings(max_examples=40)
@given(
    st.dictionaries(st.sampled_from(sorted(Options.model_fields)), ODD, min_size=20, max_size=60)
)
def test_any_options_give_a_reply_or_a_request_error(service, write, options):
    accepted = {}
    for name, value in options.items():
        with suppress(RequestError):
            request = service.request([1], Options.parse(accepted | {name: value}))
            json.dumps(generation_settings(request), allow_nan=False)
            accepted[name] = value
    write(**accepted | {"n_predict": 4})
