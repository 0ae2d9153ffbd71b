"""A Messages body, as a chat body. Blocks that mean nothing here are left out, not refused."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from stretto.api.conversing import ChatBody, text_part
from stretto.api.wire import Json
from stretto.chat.attachments import placed
from stretto.chat.options import Phrases
from stretto.core.errors import RequestError
from stretto.core.fields import Fields, as_list

_USUAL_LIMIT = 4096
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


class _Message(Fields):
    role: str
    content: Annotated[
        str | list[Any], BeforeValidator(lambda c: c if isinstance(c, str | list) else [c])
    ] = ""


class _ToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class _Thinking(Fields):
    type: str = "enabled"
    budget_tokens: Annotated[int, Field(ge=0)] | None = None


class _OutputConfig(Fields):
    effort: str | None = None
    format: Json | None = None


class _Body(Fields):
    messages: Annotated[list[_Message], Field(min_length=1, fail_fast=True)]
    system: str | list[Any] = ""
    stop_sequences: Phrases | None = None
    tools: Annotated[list[Json], Field(fail_fast=True)] = Field(default_factory=list)
    tool_choice: _ToolChoice = Field(default_factory=_ToolChoice)
    thinking: _Thinking | None = None
    output_config: _OutputConfig = Field(default_factory=_OutputConfig)
    output_format: Json | None = None
    chat_template_kwargs: Json = Field(default_factory=dict)


def translate(given: Json) -> ChatBody:
    body = _Body.parse(given)
    system = [{"role": "system", "content": _parts(body.system, "system")}] if body.system else []
    chat = {"max_tokens": _USUAL_LIMIT} | given | _tools(body)
    chat["messages"] = system + [
        each
        for index, message in enumerate(body.messages)
        for each in _messages(message, f"messages[{index}].content")
    ]
    if body.stop_sequences is not None:
        chat["stop"] = body.stop_sequences
    if thinking := body.thinking:
        switch = {"enable_thinking": thinking.type != "disabled"}
        chat["chat_template_kwargs"] = switch | body.chat_template_kwargs
        chat.setdefault("thinking_budget_tokens", thinking.budget_tokens)
    chat.setdefault("reasoning_effort", body.output_config.effort)
    if wanted := body.output_config.format or body.output_format:
        chat["response_format"] = {"type": "json_schema", "json_schema": wanted}
    return ChatBody.single(chat)


def _tools(body: _Body) -> Json:
    # The others are run by Anthropic's servers, or have a schema that only Claude knows.
    own = [tool for tool in body.tools if tool.get("type", "custom") in ("custom", None)]
    functions = [
        {
            "name": tool.get("name"),
            "description": tool.get("description"),
            "parameters": tool.get("input_schema"),
        }
        for tool in own
    ]
    choice = body.tool_choice
    if choice.type == "tool" and not any(tool.get("name") == choice.name for tool in own):
        raise RequestError(
            "tool_choice", f"no tool that this server can call is named {choice.name[:80]!r}"
        )
    return {
        "tools": [{"type": "function", "function": _present(each)} for each in functions] or None,
        "tool_choice": _CHOICES.get(choice.type)
        or {"type": "function", "function": {"name": choice.name}},
        "parallel_tool_calls": False if choice.disable_parallel_tool_use else None,
    }


def _present(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def _messages(message: _Message, place: str) -> Iterator[Json]:
    if isinstance(message.content, str):
        yield {"role": message.role, "content": message.content}
        return
    thoughts, calls, results = [], [], []
    for index, block in enumerate(message.content):
        match block:
            case {"type": "thinking", "thinking": str(thought)}:
                thoughts.append(thought)
            case {"type": "tool_use"}:
                arguments = json.dumps(block.get("input") or {}, ensure_ascii=False)
                function = {"name": block.get("name"), "arguments": arguments}
                calls.append({"id": block.get("id"), "type": "function", "function": function})
            case {"type": "tool_result"}:
                results.append(_result(block, f"{place}[{index}].content"))
    yield from results
    if (parts := _parts(message.content, place)) or calls or thoughts or not results:
        own = {"reasoning_content": "".join(thoughts) or None, "tool_calls": calls or None}
        yield {"role": message.role, "content": parts or "", **own}


def _result(block: Json, place: str) -> Json:
    content = "" if block.get("content") is None else block["content"]
    parts = [
        part
        for index, each in enumerate(as_list(content))
        for part in _block(each, f"{place}[{index}]") or [text_part(each)]
    ]
    texts = (part.get("text", "").lower() for part in parts)
    if block.get("is_error") is True and not any("error" in text for text in texts):
        parts.insert(0, text_part("Error:"))
    return {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": parts}


def _parts(content: str | list[Any], place: str) -> list[Json]:
    blocks = enumerate([content] if isinstance(content, str) else content)
    return [part for index, block in blocks for part in _block(block, f"{place}[{index}]")]


def _block(block: Any, place: str) -> list[Json]:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return [text_part(text)]
        case {"type": "document", "source": {"type": "text", "data": str(text)}}:
            return [text_part(text)]
        case {"type": "document", "source": {"content": str() | list() as inner}}:
            return _parts(inner, f"{place}.source.content")
        case {"type": "search_result", "content": list(inner)}:
            return _parts(inner, f"{place}.content")
        case {"type": "compaction", "content": str(summary)}:
            return [text_part(summary)]
        case {"type": "tool_reference", "tool_name": str(name)}:
            return [text_part(name)]
        case {"type": "image" | "video" | "audio" as kind, "source": dict(source)}:
            return [placed({"type": kind, "source": source}, place)]
        case {"type": "document"}:
            return [placed({"type": "file", "file": {}}, place)]
    return []
