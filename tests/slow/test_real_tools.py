"""Real Granite completes a streamed tool loop on each dialect, through the official SDKs."""

import json

import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from support.server import serving

pytestmark = pytest.mark.slow

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"name": "get_temperature", "description": "Get the current temperature in a city"}
QUESTION = {"role": "user", "content": "What is the current temperature in Lisbon?"}
RESULT = '{"city": "Lisbon", "celsius": 23}'


@pytest.fixture(scope="module")
def granite():
    flags = "--temp", 0, "-n", 200, "-c", 4096
    with serving("-hf", "ibm-granite/granite-3.1-1b-a400m-instruct", *flags) as server:
        yield server


def test_chat(granite):
    def ask(*messages):
        tools = [{"type": "function", "function": {**TOOL, "parameters": SCHEMA}}]
        with granite.openai.chat.completions.stream(
            model="any", messages=messages, tools=tools
        ) as s:
            return s.get_final_completion().choices[0].message

    (call,) = (calling := ask(QUESTION)).tool_calls
    assert json.loads(call.function.arguments) == {"city": "Lisbon"}
    result = {"role": "tool", "tool_call_id": call.id, "content": RESULT}
    assert "23" in ask(QUESTION, calling.model_dump(), result).content


def test_responses(granite):
    def ask(**request):
        tools = [{"type": "function", **TOOL, "parameters": SCHEMA, "strict": False}]
        with granite.openai.responses.stream(model="any", tools=tools, **request) as stream:
            return stream.get_final_response()

    (call,) = (calling := ask(input=[QUESTION])).output
    assert json.loads(call.arguments) == {"city": "Lisbon"}
    result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
    assert "23" in ask(input=[result], previous_response_id=calling.id).output_text


def test_messages(granite):
    def ask(*messages):
        request = {"model": "any", "max_tokens": 200, "tools": [{**TOOL, "input_schema": SCHEMA}]}
        with granite.anthropic.messages.stream(messages=messages, **request) as stream:
            return stream.get_final_message().content

    (call,) = calling = ask(QUESTION)
    assert call.input == {"city": "Lisbon"}
    result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}
    history = {"role": "assistant", "content": calling}, {"role": "user", "content": [result]}
    assert "23" in ask(QUESTION, *history)[0].text


class Person(BaseModel):
    """A person who is named in the text."""

    name: str
    age: int


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
def test_langchains_structured_output(granite, method, responses):
    model = ChatOpenAI(base_url=f"{granite.url}/v1", api_key="none", use_responses_api=responses)
    person = model.with_structured_output(Person, method=method).invoke("Ada is 36 years old.")
    assert person == Person(name="Ada", age=36)
