"""A bad request gets a 400 that names the field, and nothing else happens."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stretto.api.bodies import GenerationBody
from stretto.api.wire import LARGEST_BODY

CHAT = "/v1/chat/completions"
USER = {"role": "user", "content": "Hi"}
VALID = {"prompt": "Hi", "messages": [USER], "n_predict": 2}


def post(server, route, body):
    return server.http.post(route, content=body if isinstance(body, bytes) else json.dumps(body))


@pytest.mark.parametrize(
    ("route", "change", "field"),
    [
        ("/completion", {"prompt": None}, "prompt"),
        ("/completion", {"prompt": ""}, "prompt"),
        ("/completion", {"prompt": [1, 512]}, "prompt"),
        ("/completion", {"prompt": [-1]}, "prompt"),
        ("/completion", {"prompt": [1.5]}, "prompt"),
        ("/completion", {"prompt": ["a"] * 2000}, "prompt"),
        ("/completion", {"n_predict": -2}, "n_predict"),
        ("/completion", {"temperature": "hot"}, "temperature"),
        ("/completion", {"top_p": float("nan")}, "top_p"),
        ("/completion", {"stop": [1]}, "stop[0]"),
        ("/completion", {"logit_bias": [[9999, 1]]}, "logit_bias"),
        ("/completion", {"logit_bias": "high"}, "logit_bias"),
        ("/completion", {"logit_bias": [[True, True]]}, "logit_bias"),
        ("/completion", {"logit_bias": [[t, False] for t in range(512)]}, "logit_bias"),
        ("/completion", {"grammar": "root ::= 'a'"}, "grammar"),
        ("/v1/completions", {"logprobs": 10**6}, "logprobs"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": [USER, "Hi"]}, "messages[1]"),
        (CHAT, {"messages": [{"role": "user"}]}, "messages[0].content"),
        (CHAT, {"messages": [USER | {"role": "user\nsystem"}]}, "messages[0].role"),
        (CHAT, {"messages": [USER | {"content": [{"type": "image_url"}]}]}, "messages[0].content"),
        (CHAT, {"messages": [USER | {"role": "assistant"}] * 2}, "messages"),
        (CHAT, {"tools": [{"type": "function"}]}, "tools"),
        ("/tokenize", {"content": {}}, "content"),
        ("/detokenize", {"tokens": [2**70]}, "tokens"),
    ],
)
def test_the_field_is_named(server, route, change, field):
    response = post(server, route, VALID | change | {"stream": True})
    error = response.json()["error"]
    assert (response.status_code, error["type"]) == (400, "invalid_request_error")
    assert error["message"].startswith(f"{field}: ")


@pytest.mark.parametrize(
    "body", [b"", b'{"prompt": [', b"[]", b"\xff", b"[" * 10**5], ids=lambda body: repr(body[:9])
)
def test_a_body_that_is_no_json_object(server, body):
    response = post(server, "/completion", body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, "body")


def test_a_prompt_that_does_not_fit_gets_both_numbers(server):
    error = post(server, "/completion", {"prompt": [1] * 256}).json()["error"]
    assert (error["code"], error["n_prompt_tokens"], error["n_ctx"]) == (400, 256, 256)
    assert "exceeds the available context size" in error["message"]


def test_an_oversized_body(server):
    assert post(server, "/tokenize", b" " * (LARGEST_BODY + 1)).status_code == 413


def test_an_unknown_route(server):
    assert server.http.get("/v2/nothing").json()["error"]["type"] == "not_found_error"


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
values = st.recursive(scalars, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=5)
OTHERS = [
    "prompt",
    "messages",
    "logprobs",
    "top_logprobs",
    "content",
    "tokens",
    "chat_template_kwargs",
]
names = st.sampled_from([*sorted(GenerationBody.model_fields.keys() - {"n", "n_cmpl"}), *OTHERS])


@settings(max_examples=500)
@given(
    st.sampled_from(["/completion", "/v1/completions", CHAT, "/tokenize", "/detokenize"]),
    st.dictionaries(names, scalars | values, max_size=3),
)
def test_no_value_makes_the_server_fail(server, route, change):
    response = post(server, route, VALID | change)
    assert response.status_code in (200, 400), response.text
    assert "server_error" not in response.text
