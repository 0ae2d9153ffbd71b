"""Sound bodies with some values replaced, on every route: no 500, no hang, and valid JSON."""

import json
import random
from copy import deepcopy

import pytest
from starlette.routing import Route
from support.models import tiny_variant
from support.scripted import TEMPLATE
from support.server import serving

from stretto.api.app import create_app
from stretto.api.conversing import ChatBody
from stretto.api.guard import Access

TEXT = {"type": "text", "text": "Hi"}
SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "string", "enum": ["b"]}},
    "required": ["a"],
}
FUNCTION = {"name": "f", "description": "g", "parameters": SCHEMA}
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": "b"}'}}
COMMON = {
    "logit_bias": [[1, 2]],
    "stop": ["z"],
    "lora": [],
    "samplers": ["top_k"],
    "banned_strings": ["e"],
}
CHAT = COMMON | {
    "messages": [
        {"role": "system", "content": [TEXT]},
        {"role": "assistant", "content": None, "reasoning_content": "c", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "d"},
    ],
    "tools": [{"type": "function", "function": FUNCTION}],
    "tool_choice": {"type": "function", "function": {"name": "f"}},
    "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
    "chat_template_kwargs": {"enable_thinking": True},
}
MESSAGES = {
    "system": [TEXT],
    "messages": [
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "c"},
                {"type": "tool_use", "id": "1", "name": "f", "input": {"a": "b"}},
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "1", "content": [TEXT]}, TEXT],
        },
    ],
    "tools": [{"name": "f", "input_schema": SCHEMA}],
    "tool_choice": {"type": "tool", "name": "f"},
    "thinking": {"type": "enabled", "budget_tokens": 1},
    "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
    "stop_sequences": ["z"],
}
RESPONSES = {
    "instructions": "a",
    "input": [
        {"type": "reasoning", "summary": [TEXT], "content": [TEXT]},
        {"type": "function_call", "call_id": "1", "namespace": "n", "name": "f", "arguments": "{}"},
        {"type": "custom_tool_call_output", "call_id": "1", "output": [TEXT]},
        {"type": "item_reference", "id": "a"},
        {"role": "user", "content": [TEXT]},
    ],
    "tools": [
        {"type": "namespace", "name": "n", "tools": [{"type": "function", **FUNCTION}]},
        {"type": "custom", "name": "c", "format": {"syntax": "lark", "definition": "d"}},
    ],
    "tool_choice": {
        "type": "allowed_tools",
        "mode": "required",
        "tools": [{"type": "custom", "name": "c"}],
    },
    "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
    "reasoning": {"effort": "low"},
    "include": ["message.output_text.logprobs"],
    "metadata": {"a": "b"},
}
RAW = COMMON | {
    "prompt": ["a", 5],
    "json_schema": SCHEMA,
    "echo": True,
    "logprobs": 1,
    "response_fields": ["a"],
}
SOUND = {
    "count_tokens": MESSAGES,
    "messages": MESSAGES,
    "responses": RESPONSES,
    "control-vectors/load": {"path": "a", "scale": 1},
    "control-vectors/unload": {"id": 0},
    "control-vectors": [{"id": 0, "scale": 1}],
    "lora": [{"id": 0, "scale": 1}],
    "control": {"id": "a", "action": "reasoning_end"},
    "chat": CHAT,
    "apply-template": CHAT,
    "completion": RAW,
    "infill": {
        "input_prefix": "a",
        "input_suffix": "b",
        "input_extra": [{"text": "c", "filename": "d"}],
    },
    "embedding": {
        "input": ["a", [5]],
        "dimensions": 2,
        "embd_normalize": 1,
        "truncate_prompt_tokens": 9,
    },
    "rerank": {"query": "a", "documents": ["b"], "top_n": 1},
    "": {"content": ["a", 5], "tokens": [5], "with_pieces": True},
}
WILD = [
    *(
        None,
        True,
        False,
        0,
        1,
        -1,
        2,
        511,
        2**31,
        -(2**63),
        10**30,
        0.5,
        -1e308,
        1e-320,
        float("nan"),
    ),
    *(
        "",
        " ",
        "a",
        "\0",
        "\ud800",
        "<|im_end|>",
        "{{",
        "(",
        "x" * 5000,
        "user",
        "assistant",
        "tool",
    ),
    *(
        [],
        {},
        [None],
        [[]],
        ["a"],
        [1],
        [[1, 1]],
        {"a": 1},
        {"type": None},
        {"$ref": "#"},
        TEXT,
        [TEXT],
    ),
]
FIELDS = sorted(
    ChatBody.model_fields.keys() - {"n", "n_cmpl"} | {"suffix", "previous_response_id", "store"}
)
ROUTES = sorted(
    (route.path, min(route.methods))
    for route in create_app(Access()).routes
    if isinstance(route, Route) and route.methods  # the others lead to a WebSocket
)


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutated(rng, sound):
    root = [json.loads(json.dumps(sound))]
    for _ in range(rng.randint(1, 3)):
        holder, key = rng.choice(list(places(root)))
        if isinstance(root[0], dict) and rng.random() < 0.4:
            holder, key = root[0], rng.choice(FIELDS)
        holder[key] = deepcopy(rng.choice(WILD))
    if isinstance(root[0], dict):
        root[0] |= {"n_predict": 4, "stream": rng.random() < 0.3}
    return root[0]


@pytest.fixture(scope="module")
def capable(tmp_path_factory):
    marks = {f"tokenizer.ggml.fim_{role}_token_id": 9 for role in ("pre", "suf", "mid")}
    path = tiny_variant(
        tmp_path_factory.mktemp("fuzz") / "model.gguf",
        marks | {"tokenizer.chat_template": TEMPLATE},
    )
    with serving(
        "-m", path, "-c", 1024, "-t", 1, "--pooling", "mean", "--metrics", "--props"
    ) as server:
        yield server


@pytest.mark.parametrize(("path", "method"), ROUTES)
@pytest.mark.parametrize("rounds", [40, pytest.param(600, marks=pytest.mark.slow)])
def test_no_body_makes_the_server_fail(capable, path, method, rounds):
    rng, sound = (
        random.Random(f"{path} {rounds}"),
        next(b for key, b in SOUND.items() if key in path),
    )
    for _ in range(rounds if method == "POST" else 5):
        body = json.dumps(mutated(rng, sound))
        query = {
            rng.choice(["fail_on_no_slot", "include_slots", "action"]): rng.choice(["", "1", "\0"])
        }
        response = capable.http.request(method, path, content=body, params=query)
        assert response.status_code in (200, 400, 404, 501), (response.text, body)
        assert "internal error" not in response.text, body
        if response.headers["content-type"] == "application/json":
            json.loads(response.content, parse_constant=pytest.fail)
