"""--reply-memory: a reply that comes back equal in meaning is not read again."""

import json

import pytest
from support.scripted import call, scripted_server

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "lines": {"type": "number"}}}
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
ARGUMENTS = '{"path":"caf\\u00e9","lines":2.0}'
WRITTEN = f"<think>Hm.</think>Let me look.\n\n{call('read', ARGUMENTS)}"
QUESTION = {"role": "user", "content": "What is in it?"}


@pytest.fixture(scope="module")
def server():
    with scripted_server(keys=("first", "second"), reply_memory=True) as server:
        server.backend.script = lambda prompt: WRITTEN
        yield server


@pytest.fixture(autouse=True)
def _first_key(server):
    server.http.headers["authorization"] = "Bearer first"


def turn(server, messages, **options):
    """The history with the reply, as a client writes it back, and the result of its call."""
    reply = server.post("/v1/chat/completions", messages=messages, tools=TOOLS, **options)
    message = reply["choices"][0]["message"]
    (called,) = message["tool_calls"]
    called["function"]["arguments"] = json.dumps({"lines": 2, "path": "café"})
    result = {"role": "tool", "tool_call_id": called["id"], "content": "Beans."}
    return [*messages, message, result], reply["usage"]


def rendered(server, messages):
    return server.post("/apply-template", messages=messages, tools=TOOLS)["prompt"]


def test_every_turn_of_a_tool_loop_reuses_all_that_was_read_and_written(server):
    messages, known = [QUESTION], 0
    for count in range(1, 4):
        messages, usage = turn(server, messages)
        assert usage["prompt_tokens_details"]["cached_tokens"] >= known
        assert rendered(server, messages).count(WRITTEN) == count
        known = usage["total_tokens"] - 1


def test_the_other_dialects_are_served_too(server):
    tools, asked = [{"name": "read", "input_schema": SCHEMA}], [QUESTION | {"content": "And?"}]
    first = server.post("/v1/messages", messages=asked, tools=tools, max_tokens=500)
    result = {"type": "tool_result", "tool_use_id": first["content"][-1]["id"], "content": "Tea."}
    asked += (
        {"role": "assistant", "content": first["content"]},
        {"role": "user", "content": [result]},
    )
    second = server.post("/v1/messages", messages=asked, tools=tools, max_tokens=500)
    assert second["usage"]["cache_read_input_tokens"] == sum(first["usage"].values()) - 1

    tools, asked = [{"type": "function", **TOOLS[0]["function"]}], [QUESTION | {"content": "So?"}]
    first = server.post("/v1/responses", input=asked, tools=tools)
    result = {
        "type": "function_call_output",
        "call_id": first["output"][-1]["call_id"],
        "output": "",
    }
    second = server.post("/v1/responses", input=[*asked, *first["output"], result], tools=tools)
    reused = second["usage"]["input_tokens_details"]["cached_tokens"]
    assert reused == first["usage"]["total_tokens"] - 1


def test_whatever_is_edited_is_rendered_afresh(server):
    (question, reply, result), _ = turn(server, [QUESTION])
    called = reply["tool_calls"][0]
    other_call = called | {
        "function": {"name": "read", "arguments": '{"lines": 3, "path": "café"}'}
    }
    for edited in (
        [question, reply | {"content": "Let me see."}, result],
        [question, reply | {"reasoning_content": ""}, result],
        [question, reply | {"tool_calls": [other_call]}, result],
        [question | {"content": "What was in it?"}, reply, result],
    ):
        assert ARGUMENTS not in rendered(server, edited)


def test_it_is_a_cache_like_the_others(server, scripted):
    messages, _ = turn(server, [QUESTION | {"content": "Privately?"}], cache_prompt=False)
    assert ARGUMENTS not in rendered(server, messages)
    messages, _ = turn(server, [QUESTION])
    server.http.headers["authorization"] = "Bearer second"
    assert ARGUMENTS not in rendered(server, messages)
    scripted.say(WRITTEN)
    assert ARGUMENTS not in rendered(scripted, turn(scripted, [QUESTION])[0])
