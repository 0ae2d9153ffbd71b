"""A Responses body, as a chat body. Items that mean nothing here are left out, not refused."""

from typing import Annotated, Any, Literal

from pydantic import Field

from stretto.api.call import Call
from stretto.api.conversing import Alternatives, ChatBody, text_part
from stretto.api.responses.tools import Tools, flat_name
from stretto.api.responses.truncation import truncated
from stretto.api.wire import Json
from stretto.chat.attachments import placed
from stretto.chat.options import Limit
from stretto.core.errors import NotFoundError, RequestError
from stretto.core.fields import Fields, as_list

_CALLS = ("function_call", "custom_tool_call")


class _Reasoning(Fields):
    effort: str | None = None


class _TextConfig(Fields):
    format: Json | None = None


class _Body(Fields):
    input: str | list[Any] = Field(default_factory=list)
    instructions: str = ""
    previous_response_id: str = ""
    store: bool = True
    background: bool = False
    conversation: Any = None
    max_output_tokens: Limit | None = None
    tools: Annotated[list[Json], Field(fail_fast=True)] = Field(default_factory=list)
    tool_choice: Any = "auto"
    reasoning: _Reasoning = Field(default_factory=_Reasoning)
    text: _TextConfig = Field(default_factory=_TextConfig)
    include: list[Any] = Field(default_factory=list)
    top_logprobs: Alternatives = 0
    truncation: Literal["auto", "disabled"] = "disabled"


class Translation:
    def __init__(self, call: Call) -> None:
        self.given = given = call.fields
        body = _Body.parse(given)
        for name in "background", "conversation":
            if getattr(body, name):
                raise RequestError(name, "it is not supported; use previous_response_id")
        self.items, self.tools, self.store = _items(call, body), Tools(body.tools), body.store
        own = [] if isinstance(body.input, str) else body.input
        places = {id(item): f"input[{index}]" for index, item in enumerate(own)}
        if not (messages := _messages(self.items, places)):
            raise RequestError("input", "it has no message")
        system = [{"role": "system", "content": body.instructions}] if body.instructions else []
        chat = given | {
            "messages": system + messages,
            "tools": self.tools.functions or None,
            "tool_choice": self.tools.choice(body.tool_choice),
            "logprobs": "message.output_text.logprobs" in body.include or body.top_logprobs > 0,
        }
        chat.setdefault("max_tokens", body.max_output_tokens)
        chat.setdefault("reasoning_effort", body.reasoning.effort)
        if wanted := body.text.format:
            nested = wanted.get("type") == "json_schema"
            chat["response_format"] = (
                {"type": "json_schema", "json_schema": wanted} if nested else wanted
            )
        self.chat = ChatBody.single(chat)
        if body.truncation == "auto":
            self.chat = truncated(self.chat, call)


def _items(call: Call, body: _Body) -> list[Any]:
    store, given = call.memory.responses, body.input
    items = (
        [{"role": "user", "content": given}]
        if isinstance(given, str)
        else store.resolved(call.tenant, given)
    )
    if not body.previous_response_id:
        return items
    if not (previous := store.get(call.tenant, body.previous_response_id)):
        raise NotFoundError(
            "previous_response_id", "no such response is stored; send the whole input"
        )
    return [*previous.items, *previous.response["output"], *items]


def _messages(items: list[Any], places: dict[int, str]) -> list[Json]:
    """`places` names the items of the call itself, by their identity."""
    messages: list[Json] = []

    def assistant(*, before: tuple[str, ...] = ()) -> Json:
        """Adjacent items are one message, as long as they come in a message's order."""
        latest = messages[-1] if messages else {}
        if latest.get("role") != "assistant" or any(latest.get(key) for key in before):
            messages.append({"role": "assistant", "content": []})
        return messages[-1]

    for item in items:
        place = places.get(id(item), "previous_response_id")
        match item:
            case {"type": "reasoning"}:
                parts = _parts(item.get("content")) or _parts(item.get("summary"))
                if thought := "".join(part["text"] for part in parts if part["type"] == "text"):
                    own = assistant(before=("content", "tool_calls"))
                    own["reasoning_content"] = own.get("reasoning_content", "") + thought
            case {"type": str(kind)} if kind in _CALLS or (
                kind.endswith("_call") and "call_id" in item
            ):
                call = {"id": item.get("call_id"), "type": "function", "function": _function(item)}
                assistant().setdefault("tool_calls", []).append(call)
            case {"type": str(kind)} if kind.endswith("_call_output"):
                output = _parts(item.get("output"), f"{place}.output")
                call_id = item.get("call_id") or item.get("id")
                messages.append({"role": "tool", "tool_call_id": call_id, "content": output})
            case {"role": "assistant"}:
                earlier = assistant()["content"]
                earlier += [text_part("\n\n")] * bool(earlier)
                earlier += _parts(item.get("content"), f"{place}.content")
            case {"role": role}:
                parts = _parts(item.get("content"), f"{place}.content")
                messages.append({"role": role, "content": parts})
    return messages


def _parts(content: Any, place: str = "") -> list[Json]:
    parts: list[Json] = []
    for index, part in enumerate(as_list(content)):
        match part:
            case {"type": str(kind), "text": str(text)} if kind.endswith("text"):
                parts.append(text_part(text))
            case {"type": "refusal", "refusal": text}:
                parts.append(text_part(text))
            case {"type": "input_image" | "input_video" | "input_audio"}:
                parts.append(placed(part, f"{place}[{index}]"))
            case {"type": "computer_screenshot"}:
                parts.append(placed(part | {"type": "input_image"}, place))
            case {"type": "input_file"}:
                parts.append(placed({"type": "file", "file": {}}, f"{place}[{index}]"))
            case None | {"type": "encrypted_content"}:
                pass
            case _:
                parts.append(text_part(part))
    return parts


def _function(item: Json) -> Json:
    """The call of any kind of tool. Those of OpenAI's own kinds are known by their type."""
    match item["type"]:
        case "function_call":
            return {"name": flat_name(item), "arguments": item.get("arguments")}
        case "custom_tool_call":
            return {"name": flat_name(item), "arguments": {"input": item.get("input")}}
    arguments = item.get("arguments") or item.get("action") or item.get("operation")
    return {"name": item["type"].removesuffix("_call"), "arguments": arguments}
