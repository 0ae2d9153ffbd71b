"""One conversation, as the body of each route that writes text."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Json = dict[str, Any]


class Said(NamedTuple):
    """A user's message, or a reply. A reply that has a call is followed by its result."""

    role: str
    text: str
    image: str = ""  # a PNG file, in base64
    call: tuple[str, Json] | None = None
    result: str = ""


@dataclass
class Conversation:
    system: str
    messages: list[Said] = field(default_factory=list)
    tools: list[Json] = field(default_factory=list)  # each a name, a description and parameters
    must_call: bool = False
    schema: Json | None = None  # of the answer


def chat(talk: Conversation) -> Json:
    messages: list[Json] = [{"role": "system", "content": talk.system}]
    for at, said in enumerate(talk.messages):
        messages.append({"role": said.role, "content": said.text})
        if said.image:
            image = {"type": "image_url", "image_url": {"url": _url(said.image)}}
            messages[-1]["content"] = [image, {"type": "text", "text": said.text}]
        if said.call:
            call = {"id": f"call_{at}", "type": "function", "function": _function(said.call)}
            messages[-1]["tool_calls"] = [call]
            messages.append({"role": "tool", "tool_call_id": f"call_{at}", "content": said.result})
    wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": talk.schema}}
    return {
        "messages": messages,
        "tools": [{"type": "function", "function": tool} for tool in talk.tools],
        "tool_choice": "required" if talk.must_call else "auto",
        "response_format": talk.schema and wanted,
    }


def responses(talk: Conversation) -> Json:
    items: list[Json] = []
    for at, said in enumerate(talk.messages):
        items.append({"role": said.role, "content": said.text})
        if said.image:
            image = {"type": "input_image", "image_url": _url(said.image)}
            items[-1]["content"] = [image, {"type": "input_text", "text": said.text}]
        if said.call:
            id_ = {"call_id": f"call_{at}"}
            items.append({"type": "function_call", **id_, **_function(said.call)})
            items.append({"type": "function_call_output", **id_, "output": said.result})
    wanted = {"type": "json_schema", "name": "answer", "schema": talk.schema}
    return {
        "instructions": talk.system,
        "input": items,
        "tools": [{"type": "function", **tool} for tool in talk.tools],
        "tool_choice": "required" if talk.must_call else "auto",
        "text": talk.schema and {"format": wanted},
    }


def anthropic(talk: Conversation) -> Json:
    messages: list[Json] = []
    for at, said in enumerate(talk.messages):
        blocks: list[Json] = [{"type": "text", "text": said.text}]
        messages.append({"role": said.role, "content": blocks})
        if said.image:
            source = {"type": "base64", "media_type": "image/png", "data": said.image}
            blocks.insert(0, {"type": "image", "source": source})
        if said.call:
            (name, arguments), id_ = said.call, f"toolu_{at}"
            blocks.append({"type": "tool_use", "id": id_, "name": name, "input": arguments})
            result = {"type": "tool_result", "tool_use_id": id_, "content": said.result}
            messages.append({"role": "user", "content": [result]})
    return {
        "system": talk.system,
        "messages": messages,
        "tools": [
            {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
            for t in talk.tools
        ],
        "tool_choice": {"type": "any" if talk.must_call else "auto"},
        "output_format": talk.schema and {"type": "json_schema", "schema": talk.schema},
    }


def raw(talk: Conversation) -> Json:
    """In ChatML, as a client that has its own template would send it."""
    turns = [("system", "\n".join([talk.system, *map(json.dumps, talk.tools)]))]
    for said in talk.messages:
        call = json.dumps(_function(said.call)) if said.call else ""
        turns.append((said.role, "<__media__>" * bool(said.image) + said.text + call))
        turns += [("tool", said.result)] if said.call else []
    text = "".join(f"<|im_start|>{role}\n{content}<|im_end|>\n" for role, content in turns)
    text += "<|im_start|>assistant\n"
    images = [said.image for said in talk.messages if said.image]
    prompt = {"prompt_string": text, "multimodal_data": images} if images else text
    return {"prompt": prompt, "json_schema": talk.schema}


def _function(call: tuple[str, Json]) -> Json:
    return {"name": call[0], "arguments": json.dumps(call[1])}


def _url(image: str) -> str:
    return f"data:image/png;base64,{image}"


class Dialect(NamedTuple):
    route: str
    body: Callable[[Conversation], Json]


DIALECTS = {
    "chat": Dialect("/v1/chat/completions", chat),
    "responses": Dialect("/v1/responses", responses),
    "anthropic": Dialect("/v1/messages", anthropic),
    "completions": Dialect("/v1/completions", raw),
    "native": Dialect("/completion", raw),
}


def text_of(event: Json) -> str:
    """The answer in a whole reply, or in one event of a stream, of any dialect."""
    match event:
        case {"choices": [{"index": 0} as choice, *_]}:
            message = choice.get("message") or choice.get("delta") or {}
            return choice.get("text") or message.get("content") or ""
        case (
            {"content": str(text)}
            | {"delta": {"text": str(text)}}
            | {"type": "response.output_text.delta", "delta": str(text)}
            | {"type": "text" | "output_text", "text": str(text)}
        ):
            return text
        case {"content": list(parts)} | {"output": list(parts)}:
            return "".join(map(text_of, parts))
    return ""
