"""A chat request, in OpenAI's form. The other dialects are translated to it."""

import json
import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field, field_validator, model_validator

from stretto.chat.attachments import Attachment, attachment_of
from stretto.core.errors import RequestError
from stretto.core.fields import Fields, Text
from stretto.core.serving import ReasoningFormat
from stretto.core.text import well_formed

MOST_TOOLS = 1024
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_MEDIA_TYPE = re.compile("(?:image|audio|video)_url|input_(?:image|audio|video|file)")
_TOOL_NAME = re.compile(r'(?! )[^\x00-\x1f"\\<>{}\[\]]{1,256}(?<! )')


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
            "tool_calls": [call for call in _listed(calls) if isinstance(call, dict | PastCall)],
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


def _callable(name: str) -> str:
    if not _TOOL_NAME.fullmatch(name):
        raise ValueError("expected 1 to 256 characters, without quotes, brackets or line breaks")
    return name


class Function(Fields):
    name: Annotated[Text, AfterValidator(_callable)]
    description: Text = ""
    parameters: dict[str, Any] = Field(default_factory=dict)

    @property
    def declaration(self) -> dict[str, Any]:
        """With every key that a template may count on."""
        parameters = self.parameters or {"type": "object", "properties": {}}
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


class Tool(Fields):
    type: Literal["function"] = "function"
    function: Function


class Choice(NamedTuple):
    """The functions that a reply may call, and whether it must."""

    functions: list[Function]
    is_required: bool = False
    is_named: bool = False


class Conversation(Fields):
    messages: Annotated[list[Message], Field(min_length=1, fail_fast=True)]
    tools: Annotated[list[Tool], Field(max_length=MOST_TOOLS, fail_fast=True)] = Field(
        default_factory=list
    )
    tool_choice: Any = None
    parallel_tool_calls: bool | None = None
    functions: Annotated[list[Function], Field(max_length=MOST_TOOLS, fail_fast=True)] = Field(
        default_factory=list
    )
    function_call: Any = None
    response_format: dict[str, Any] = Field(default_factory=dict)
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    reasoning_effort: Annotated[Text, Field(max_length=64)] = ""
    reasoning_format: ReasoningFormat | None = None
    thinking_budget_tokens: Annotated[int, Field(ge=-1)] = -1
    add_generation_prompt: bool = True
    continue_final_message: bool | Literal["content", "reasoning_content"] = False

    @field_validator("chat_template_kwargs")
    @classmethod
    def _switch_is_boolean(cls, variables: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(variables.get("enable_thinking"), bool | None):
            raise ValueError("enable_thinking must be true or false, without quotes")
        return variables

    def declared_functions(self) -> list[Function]:
        """Of two with one name, the last counts."""
        functions = [*(tool.function for tool in self.tools), *self.functions]
        return list({function.name: function for function in functions}.values())

    def choice(self) -> Choice:
        field = "tool_choice" if self.function_call is None else "function_call"
        declared = {function.name: function for function in self.declared_functions()}

        def named(reference: Any) -> Function:
            match reference:
                case {"function": {"name": str(name)}} | {"name": str(name)}:
                    if name in declared:
                        return declared[name]
                    raise RequestError(field, f"{name[:80]!r} is not among the tools")
            raise RequestError(field, "expected auto, none, required, a function or allowed_tools")

        match given := getattr(self, field):
            case None | "auto" | {"type": "auto"}:
                return Choice(list(declared.values()))
            case "none" | {"type": "none"}:
                return Choice([])
            case "required" | "any":
                choice = Choice(list(declared.values()), True)
            case {"allowed_tools": {"tools": list(listed)} as allowed} | (
                {"type": "allowed_tools", "tools": list(listed)} as allowed
            ):
                if (mode := allowed.get("mode", "auto")) not in ("auto", "required"):
                    raise RequestError(field, "its mode must be auto or required")
                functions = {function.name: function for function in map(named, listed)}
                choice = Choice(list(functions.values()), mode == "required")
            case _:
                return Choice([named(given)], True, True)
        if choice.is_required and not choice.functions:
            raise RequestError(field, "a call is required, but there are no tools")
        return choice

    def answer_schema(self) -> dict[str, Any] | None:
        given = self.response_format
        kind = given.get("type")
        if kind == "text":
            return None
        if kind not in (None, "json_object", "json_schema"):
            raise RequestError("response_format", "its type is text, json_object or json_schema")
        schema = given.get("schema")
        match wrapper := given.get("json_schema"):
            case {"schema": inner} if inner is not None:
                schema = inner
            case dict() if schema is None and wrapper.keys() - {"name", "description", "strict"}:
                schema = wrapper
            case None | dict():
                pass
            case _:
                raise RequestError("response_format.json_schema", "expected a JSON object")
        if not isinstance(schema, dict | None):
            raise RequestError("response_format", "its schema must be a JSON object")
        return schema or ({"type": "object"} if kind else None)


def separator_of(role: Any) -> str:
    """Between texts. An assistant's parts are pieces of one text that it wrote."""
    return "" if role == "assistant" else "\n"


def _text_or_none(given: Any) -> str | None:
    return given if isinstance(given, str) else None


def _label(given: Any) -> str:
    return str(given) if isinstance(given, str | int | float) else ""


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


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
    if not any(map(_is_part, parts := _listed(content))):
        return _as_json(content)
    return [part if isinstance(part, str) or _is_part(part) else _as_json(part) for part in parts]


def _read_parts(content: Any, separator: str = "\n") -> dict[str, Any]:
    """The fields that content amounts to. A client would send a refused shape for ever."""
    fields: dict[str, Any] = {}
    parts: list[str | Attachment] = []
    thoughts = []
    for index, part in enumerate(_listed(content)):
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
