"""A bad request gets a 400 that names the field, and nothing else happens."""

import gzip
import json

import pytest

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
        ("/completion", {"prompt": {"prompt_string": "a", "multimodal_data": "AA=="}}, "prompt"),
        ("/completion", {"n_predict": -2}, "n_predict"),
        ("/completion", {"temperature": "hot"}, "temperature"),
        ("/completion", {"top_p": float("nan")}, "top_p"),
        ("/completion", {"stop": [1]}, "stop[0]"),
        ("/completion", {"logit_bias": "high"}, "logit_bias"),
        ("/completion", {"logit_bias": [[t, False] for t in range(512)]}, "logit_bias"),
        ("/completion", {"grammar": "root ::= ("}, "grammar"),
        ("/v1/completions", {"logprobs": 10**6}, "logprobs"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": [USER, "Hi"]}, "messages[1]"),
        (CHAT, {"messages": [USER | {"role": "user\nsystem"}]}, "messages[0].role"),
        (
            CHAT,
            {"messages": [USER | {"content": [{"type": "image_url"}]}]},
            "messages[0].content[0]",
        ),
        ("/v1/messages", {"tool_choice": {"type": "tool", "name": "a"}}, "tool_choice"),
        ("/v1/responses", {"input": []}, "input"),
        ("/v1/responses", {"input": "Hi", "background": True}, "background"),
        (CHAT, {"tools": [{"type": "function"}]}, "tools[0].function"),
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
    "body",
    [b"", b'{"prompt": [', b"[]", b"\xff", b"[" * 10**5, b'{"a":' * 200 + b"1" + b"}" * 200],
    ids=lambda body: repr(body[:9]),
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


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_body_as_an_editor_saved_it(server, encoding):
    saved = '{\r\n\t"content": "é 🦉"\r\n}\r\n'.encode(encoding)
    assert post(server, "/tokenize", saved).json() == server.post("/tokenize", content="é 🦉")


def test_a_compressed_body_has_the_same_limit(server):
    def status(body):
        headers = {"content-encoding": "gzip"}
        return server.http.post(
            "/tokenize", content=gzip.compress(body), headers=headers
        ).status_code

    assert [status(b"{}"), status(b" " * (LARGEST_BODY + 1))] == [200, 413]


def test_an_unknown_route(server):
    assert server.http.get("/v2/nothing").json()["error"]["type"] == "not_found_error"
