"""Thinking, talking and calling on each chat dialect, through the official SDKs."""

import json

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scripted import call, scripted_server

from stretto.api.custom_tools import FreeText
from stretto.api.responses import store

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
READ = {"name": "read", "description": "Reads a file", "parameters": SCHEMA}
PATHS = ["\ta 🦉.txt\n", "b"]
CALLS = "".join(call("read", json.dumps({"path": p}, ensure_ascii=False)) for p in PATHS)
REPLY = f"<think>Which files?</think>Let me look.{CALLS}"
QUESTION = {"role": "user", "content": "Compare them."}

streaming = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def chat(server, stream, **request):
    completions = server.openai.chat.completions
    if not stream:
        return completions.create(model="any", **request)
    with completions.stream(model="any", stream_options={"include_usage": True}, **request) as s:
        return s.until_done().current_completion_snapshot


def message(server, stream, max_tokens=500, **request):
    if not stream:
        return server.anthropic.messages.create(model="any", max_tokens=max_tokens, **request)
    with server.anthropic.messages.stream(model="any", max_tokens=max_tokens, **request) as events:
        return events.get_final_message()


def respond(server, stream, **request):
    if not stream:
        return server.openai.responses.create(model="any", **request)
    events = list(server.openai.responses.create(model="any", stream=True, **request))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    final = events[-1].response
    assert [e.item for e in events if e.type == "response.output_item.done"] == final.output
    for index, item in enumerate(final.output):
        own = [e for e in events if getattr(e, "output_index", None) == index]
        whole = item.content[0].text if "content" in item.model_fields_set else None
        whole = whole or getattr(item, "arguments", None) or item.input
        assert "".join(e.delta for e in own if e.type.endswith(".delta")) == whole
    return final


def assert_history_is_as_written(server):
    (prompt,) = server.prompts
    assert f"{REPLY}<|im_end|>" in prompt
    assert prompt.index("first") < prompt.index("second")


@streaming
def test_chat(scripted, stream):
    scripted.say(REPLY)
    tools = [{"type": "function", "function": READ}]
    (choice,) = chat(scripted, stream, messages=[QUESTION], tools=tools).choices
    said, calls = choice.message, choice.message.tool_calls
    assert (said.reasoning_content, said.content) == ("Which files?", "Let me look.")
    assert [json.loads(each.function.arguments)["path"] for each in calls] == PATHS
    assert choice.finish_reason == "tool_calls"

    scripted.say("They differ.")
    results = [
        {"role": "tool", "tool_call_id": each.id, "content": text}
        for each, text in zip(calls, ("first", "second"), strict=True)
    ]
    (choice,) = chat(
        scripted, stream, messages=[QUESTION, said.model_dump(), *results], tools=tools
    ).choices
    assert (choice.message.content, choice.finish_reason) == ("They differ.", "stop")
    assert_history_is_as_written(scripted)


@streaming
def test_messages(scripted, stream):
    scripted.say(REPLY)
    tools = [
        {"name": "read", "input_schema": SCHEMA},
        {"type": "web_search_20250305", "name": "web_search"},
    ]
    reply = message(scripted, stream, messages=[QUESTION], tools=tools)
    thought, text, *calls = reply.content
    assert (thought.thinking, text.text) == ("Which files?", "Let me look.")
    assert [each.input["path"] for each in calls] == PATHS
    assert reply.stop_reason == "tool_use"

    scripted.say("They differ. STOP here")
    results = [
        {"type": "tool_result", "tool_use_id": each.id, "content": content}
        for each, content in zip(
            calls, ("first", [{"type": "text", "text": "second"}]), strict=True
        )
    ]
    history = [
        QUESTION,
        {"role": "assistant", "content": reply.content},
        {"role": "user", "content": results},
    ]
    last = message(scripted, stream, messages=history, tools=tools, stop_sequences=[" STOP"])
    assert (last.content[0].text, last.stop_reason, last.stop_sequence) == (
        "They differ.",
        "stop_sequence",
        " STOP",
    )
    assert last.usage.cache_read_input_tokens > reply.usage.output_tokens
    assert_history_is_as_written(scripted)


@streaming
@pytest.mark.parametrize("memory", ["resent", "previous", "references"])
def test_responses(scripted, stream, memory):
    scripted.say(REPLY)
    tools = [{"type": "function", "strict": False, **READ}]
    reply = respond(scripted, stream, input=[QUESTION], tools=tools)
    thought, _, *calls = reply.output
    assert (thought.content[0].text, reply.output_text) == ("Which files?", "Let me look.")
    assert [json.loads(each.arguments)["path"] for each in calls] == PATHS
    assert 0 < reply.usage.output_tokens_details.reasoning_tokens < reply.usage.output_tokens

    scripted.say("They differ.")
    results = [
        {"type": "function_call_output", "call_id": each.call_id, "output": text}
        for each, text in zip(calls, ("first", "second"), strict=True)
    ]
    references = [{"type": "item_reference", "id": item.id} for item in reply.output]
    request = {
        "resent": {"input": [QUESTION, *reply.output, *results]},
        "previous": {"input": results, "previous_response_id": reply.id},
        "references": {"input": [QUESTION, *references, *results]},
    }
    assert respond(scripted, stream, tools=tools, **request[memory]).output_text == "They differ."
    assert_history_is_as_written(scripted)


@streaming
def test_custom_and_namespaced_tools(scripted, stream):
    patch = '*** Begin "Patch"\n+\\ 🦉\n'
    scripted.say(
        call("patch", json.dumps({"input": patch})) + call("mcp__files__read", '{"path": "a"}')
    )
    files = {
        "type": "namespace",
        "name": "mcp__files",
        "description": "",
        "tools": [{"type": "function", **READ}],
    }
    tools = [{"type": "custom", "name": "patch"}, files, {"type": "web_search"}]
    custom, inner = respond(scripted, stream, input="Fix it.", tools=tools).output
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "patch", patch)
    assert (inner.namespace, inner.name) == ("mcp__files", "read")


@given(st.text(), st.booleans(), st.integers(1, 9))
def test_free_text_comes_out_whole_at_any_split(text, escaped, size):
    arguments, reader = json.dumps({"input": text}, ensure_ascii=escaped), FreeText()
    pieces = [reader.feed(arguments[at : at + size]) for at in range(0, len(arguments), size)]
    assert "".join(pieces) == reader.text == text


@streaming
def test_a_call_that_a_limit_cuts_is_not_called_complete(scripted, stream):
    scripted.say(call("read", json.dumps({"path": "x" * 300})))
    reply = message(
        scripted, stream, 80, messages=[QUESTION], tools=[{"name": "read", "input_schema": SCHEMA}]
    )
    assert (reply.stop_reason, reply.content[0].input) == ("max_tokens", {})
    tools = [{"type": "function", "strict": False, **READ}]
    cut = respond(scripted, stream, input="Go", tools=tools, max_output_tokens=80)
    assert (cut.status, cut.output[0].status) == ("incomplete", "incomplete")


def test_the_billing_line_never_reaches_the_prompt(scripted):
    line = "x-anthropic-billing-header: cc_version=1; cch=12345;"
    blocks = [{"type": "text", "text": text} for text in (line, "Be brief.")]
    for system in blocks, f"{line}\nBe brief.", "Be brief.":
        message(scripted, False, messages=[QUESTION], system=system)
        chat(scripted, False, messages=[{"role": "system", "content": system}, QUESTION])
    assert len(scripted.prompts) == 1


@pytest.mark.parametrize(
    "block",
    [
        {"type": "redacted_thinking", "data": "x"},
        {"type": "tool_use", "id": None, "name": None, "input": "[1"},
        {
            "type": "tool_result",
            "tool_use_id": "gone",
            "content": {"a": float("nan")},
            "is_error": True,
        },
        {"type": "tool_result", "content": [{"type": "image", "source": {"type": "base64"}}]},
        {"type": "document", "source": {"type": "base64", "data": ""}},
        {"type": "text", "text": "half \ud83d of a pair"},
        {"type": "function_call", "name": 'a b"', "arguments": "{"},
        {"type": "function_call_output", "call_id": 7, "output": None},
        {"type": "custom_tool_call", "name": "x"},
        {"type": "reasoning", "summary": None, "encrypted_content": "x"},
        {"type": "item_reference", "id": "msg_gone"},
        {"type": "of_the_future"},
        None,
    ],
    ids=range(13),
)
@pytest.mark.parametrize("role", ["user", "assistant"])
def test_nothing_in_history_ends_a_conversation(scripted, block, role):
    answer = {"role": "assistant", "content": "Yes."}
    history = [QUESTION, {"role": role, "content": [block]}, answer, QUESTION]
    for route, body in (
        ("/v1/messages", {"messages": history}),
        ("/v1/responses", {"input": [QUESTION, block, *history[1:]]}),
    ):
        data = json.dumps(body).encode().replace(b"Compare", b"Comp\xff\x01are")
        response = scripted.http.post(route, content=data)
        assert response.status_code == 200, response.text


def test_the_store_is_bounded_and_private_to_a_key(monkeypatch):
    monkeypatch.setattr(store, "MOST_RESPONSES", 2)
    with scripted_server(keys=("none", "other")) as server:
        responses = server.openai.responses
        oldest, kept, deleted = (responses.create(model="any", input="Hi") for _ in range(3))
        unstored = responses.create(model="any", input="Hi", store=False)
        assert responses.retrieve(kept.id) == kept
        responses.delete(deleted.id)
        stranger = server.openai.with_options(api_key="other").responses
        for client, gone in [
            (stranger, kept),
            *((responses, r) for r in (oldest, deleted, unstored)),
        ]:
            with pytest.raises(openai.BadRequestError) as refusal:
                client.create(model="any", input="Hi", previous_response_id=gone.id)
            assert refusal.value.code == "previous_response_not_found"
        with pytest.raises(anthropic.AuthenticationError) as refusal:
            server.anthropic.with_options(api_key="wrong").messages.count_tokens(
                model="any", messages=[QUESTION]
            )
        assert refusal.value.body["type"] == "error"


def test_the_store_keeps_a_screenshot_once_however_many_turns_follow(monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 10**6)
    monkeypatch.setattr(store, "MOST_SHARED_BYTES", 10**6)
    responses, items = store.ResponseStore(), []
    responses.add("other", store.Stored(["Hi"], {"id": "theirs"}))
    for turn in range(20):
        items = json.loads(json.dumps([*items, {"image_url": f"{turn:040000}"}]))
        responses.add("", store.Stored(items, {"id": str(turn)}))
    responses.add("", store.Stored(["x" * 10**6], {"id": "too large"}))
    assert responses.get("", "too large") is None
    assert all(responses.get("", str(turn)).items == items[: turn + 1] for turn in range(20))
    responses.add("", store.Stored(["y" * 500_000], {"id": "new"}))
    assert responses.get("", "new") and not responses.get("", "19")
    assert responses.get("other", "theirs")
    assert responses.remove("", "new") and not responses._texts and not responses._shared_size


def test_counts_of_tokens_are_those_of_the_reply(scripted):
    used = chat(scripted, False, messages=[QUESTION]).usage.prompt_tokens
    assert (
        scripted.anthropic.messages.count_tokens(model="any", messages=[QUESTION]).input_tokens
        == used
    )
    assert scripted.openai.responses.input_tokens.count(input=[QUESTION]).input_tokens == used
    assert (
        scripted.post("/chat/completions/input_tokens", messages=[QUESTION])["input_tokens"] == used
    )
    assert scripted.post("/apply-template", messages=[QUESTION])["prompt"] == scripted.prompts[0]
    assert [model.id for model in scripted.anthropic.models.list()] == ["scripted.gguf"]


def test_a_failure_ends_each_stream_in_its_own_way(scripted):
    def exhausted(prompt):
        raise MemoryError

    scripted.backend.script = exhausted
    with pytest.raises(openai.APIError, match="out of memory"):
        chat(scripted, True, messages=[QUESTION])
    with pytest.raises(anthropic.APIError, match="out of memory"):
        message(scripted, True, messages=[QUESTION])
    assert "out of memory" in respond(scripted, True, input="Hi").error.message


@pytest.mark.parametrize(
    "data", [{"type": "weather", "celsius": 23}, {"text": "hi", "celsius": 23}, [{"celsius": 23}]]
)
def test_a_result_that_is_data_reaches_the_model_as_json(scripted, data):
    use = {"type": "tool_use", "id": "1", "name": "read", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": data}
    history = [
        QUESTION,
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [result]},
    ]
    scripted.post("/v1/messages", messages=history)
    shell = {"type": "local_shell_call", "call_id": "1", "action": {"command": ["date"]}}
    output = {"type": "local_shell_call_output", "id": "1", "output": data}
    scripted.post("/v1/responses", input=[QUESTION, shell, output])
    assert ['"celsius": 23' in prompt for prompt in scripted.prompts] == [True, True]
    assert '"local_shell", "arguments": {"command": ["date"]}' in scripted.prompts[1]


@streaming
def test_legacy_functions_get_a_legacy_reply(scripted, stream):
    scripted.say(call("read", '{"path": "a"}'))
    (choice,) = chat(scripted, stream, messages=[QUESTION], functions=[READ]).choices
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    assert choice.message.function_call.arguments == '{"path": "a"}'


def test_scores_wait_for_text_that_is_held_back(scripted):
    scripted.say(text := "Hello <b> wor ld \n x")
    (item,) = respond(scripted, True, input="Hi", include=["message.output_text.logprobs"]).output
    assert "".join(entry.token for entry in item.content[0].logprobs) == text


@streaming
def test_half_a_character_in_a_recovered_call(scripted, stream):
    scripted.say('{"name": "read", "arguments": {"path": "\\ud83d"}}')
    reply = message(
        scripted, stream, messages=[QUESTION], tools=[{"name": "read", "input_schema": SCHEMA}]
    )
    assert reply.content[0].input == {"path": "\ufffd"}


def test_an_assistants_parts_are_one_text(scripted):
    parts = [{"type": "text", "text": text} for text in ("Wh", "ill")]
    messages = [{"role": role, "content": parts} for role in ("user", "assistant")]
    prompt = scripted.post("/apply-template", messages=messages)["prompt"]
    assert prompt.endswith("Wh\nill<|im_end|>\n<|im_start|>assistant\nWhill")
