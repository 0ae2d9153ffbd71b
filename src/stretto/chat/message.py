"""One message of a chat, read from any of the shapes in which clients send it."""

import json
import re
from typing import Annotated, Any

from pydantic import Field, model_validator

from stretto.chat.attachments import Attachment, attachment_of
from stretto.core.fields import Fields, Text, as_list
from stretto.core.text import well_formed

_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_MEDIA_TYPE = re.compile("(?:image|audio|video)_url|input_(?:image|audio|video|file)")


class Message(Fields):
    role: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_-]{0,63}$")]
    content: Text = ""
    reasoning_content: Text = ""
    tool_calls: Annotated[list["PastCall"], Field(fail_fast=True)] = Field(default_factory=list)
    tool_call_id: Text = ""
    name: Text = ""
    parts: list[Any] = Field(default_factory=list)  # texts and attachments, if it has any of those
    texts: list[Any] = Field(default_factory=list)  # that `content` was joined from

    @property
    def attachments(self) -> list[Attachment]:
        return [part for part in self.parts if isinstance(part, Attachment)]

    @property
    def last_text(self) -> str:
        """Of its content, what a prompt shows in one piece."""
        texts = [part for part in self.parts if isinstance(part, str)]
        return well_formed(texts[-1]) if texts else self.content

    @model_validator(mode="before")
    @classmethod
    def _flattened(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        content, calls = given.get("content"), given.get("tool_calls") or given.get("function_call")
        if content is None:
            content = _text_or_none(given.get("refusal"))
        elif given.get("role") in ("tool", "function"):
            content = _result_parts(content)
        reasoning = given.get("reasoning_content") or _text_or_none(given.get("reasoning"))
        thought = _read_parts(reasoning)
        return {
            **{key: _label(given.get(key)) for key in ("tool_call_id", "name")},
            **({} if given.get("role") is None else {"role": given["role"]}),
            "reasoning_content": thought.get("reasoning_content") or thought["content"],
            "tool_calls": [call for call in as_list(calls) if isinstance(call, dict | PastCall)],
            **_read_parts(content, separator_of(given.get("role"))),
        }


class PastCall(Fields):
    id: Text = ""
    name: Text = ""
    arguments: Any = None  # an object or its JSON text, unless the model got it wrong

    @model_validator(mode="before")
    @classmethod
    def _flattened(cls, given: Any) -> Any:
        match given:
            case {"function": dict(call)}:
                given = {**call, "id": given.get("id")}
            case {"custom": dict(call)}:
                given = {**call, "id": given.get("id"), "arguments": {"input": call.get("input")}}
        if isinstance(given, dict):
            return given | {key: _label(given.get(key)) for key in ("id", "name")}
        return given


def separator_of(role: Any) -> str:
    """Between texts. An assistant's parts are pieces of one text that it wrote."""
    return "" if role == "assistant" else "\n"


def _text_or_none(given: Any) -> str | None:
    return given if isinstance(given, str) else None


def _label(given: Any) -> str:
    return str(given) if isinstance(given, str | int | float) else ""


def _as_json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except RecursionError:
        return "[data omitted: it nests too deep]"


def _is_part(value: Any) -> bool:
    """Data has types too, so a common word counts only beside what such a part would hold."""
    match value:
        case {"type": str(kind)} if kind in _TEXT_KEYS:
            return isinstance(value.get(_TEXT_KEYS[kind], 0), str | None)
        case {"type": "file"}:
            return "file" in value
        case {"type": "image" | "audio" | "video" | "document" as kind}:
            return any(key in value for key in (kind, "source", "data"))
        case {"type": str(kind)}:
            return bool(_MEDIA_TYPE.fullmatch(kind))
    return False


def _result_parts(content: Any) -> Any:
    """Some clients send a tool's result as they got it, and the model must see all of that."""
    if isinstance(content, str) or content == []:
        return content
    if not any(map(_is_part, parts := as_list(content))):
        return _as_json(content)
    return [part if isinstance(part, str) or _is_part(part) else _as_json(part) for part in parts]


def _read_parts(content: Any, separator: str = "\n") -> dict[str, Any]:
    """The fields that content amounts to. A client would send a refused shape for ever."""
    fields: dict[str, Any] = {}
    parts: list[str | Attachment] = []
    thoughts = []
    for index, part in enumerate(as_list(content)):
        match part:
            case None:
                pass
            case str(text):
                parts.append(text)
            case {"type": "thinking", "thinking": str(thought)}:
                thoughts.append(thought)
            case {"type": str(kind)} if kind in _TEXT_KEYS:
                if (value := part.get(_TEXT_KEYS[kind])) is not None:
                    parts.append(value if isinstance(value, str) else _as_json(value))
            case {"text": str(text)} if not _is_part(part):
                parts.append(text)
            case {"type": str()}:
                parts.append(attachment_of(dict(part), f"content[{index}]"))
            case _:
                parts.append(_as_json(part))
    if thoughts:
        fields["reasoning_content"] = "\n".join(thoughts)
    if len(texts := [part for part in parts if isinstance(part, str)]) < len(parts):
        fields["parts"] = parts
    return fields | {"content": separator.join(texts), "texts": texts}
