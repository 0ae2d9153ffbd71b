"""A chat request, in OpenAI's form. The other dialects are translated to it."""

import json
import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from stretto.core.errors import RequestError
from stretto.core.fields import Fields, Text
from stretto.core.serving import ReasoningFormat

MOST_TOOLS = 1024
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_TOOL_NAME = re.compile(r'(?! )[^\x00-\x1f"\\<>{}\[\]]{1,256}(?<! )')


Id = Annotated[Text, BeforeValidator(lambda given: str(given) if type(given) is int else given)]


class Message(Fields):
    role: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_-]{0,63}$")]
    content: Text = ""
    reasoning_content: Text = ""
    tool_calls: Annotated[list["PastCall"], Field(fail_fast=True)] = Field(default_factory=list)
    tool_call_id: Id = ""
    name: Text = ""
    unread_part: str = ""  # the type of the first part that is not text

    @model_validator(mode="before")
    @classmethod
    def _flattened(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        flat = {"reasoning_content": _text_or_none(given.get("reasoning")), **given}
        flat["unread_part"] = None
        if given.get("function_call") and not given.get("tool_calls"):
            flat["tool_calls"] = [given["function_call"]]
        if given.get("content") is None:
            flat["content"] = _text_or_none(given.get("refusal"))
        elif given.get("role") in ("tool", "function") and _is_data(given["content"]):
            flat["content"] = json.dumps(given["content"], ensure_ascii=False, default=str)
        return {key: value for key, value in flat.items() if value is not None} | _read_parts(flat)


class PastCall(Fields):
    id: Id = ""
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
            return {key: value for key, value in given.items() if value is not None}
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


def _text_or_none(given: Any) -> str | None:
    return given if isinstance(given, str) else None


def _is_data(content: Any) -> bool:
    """Some clients send a tool's result as they got it."""
    if isinstance(content, list):
        return not all(isinstance(part, dict) and "type" in part for part in content)
    return not isinstance(content, str)


def _read_parts(message: dict[str, Any]) -> dict[str, str]:
    """The fields that a list of content parts amounts to."""
    if not isinstance(parts := message.get("content"), list):
        return {}
    fields, texts = {}, []
    for part in parts:
        match part:
            case str(text):
                texts.append(text)
            case {"type": "thinking", "thinking": str(thought)}:
                fields["reasoning_content"] = thought
            case {"type": str(kind)} if kind not in _TEXT_KEYS:
                fields.setdefault("unread_part", kind[:40])
                texts.append(
                    f"[{kind[:40].removesuffix('_url')} omitted: this model reads only text]"
                )
            case {"type": str(kind)} if isinstance(part.get(_TEXT_KEYS[kind]), str):
                texts.append(part[_TEXT_KEYS[kind]])
            case {"type": str(kind)} if part.get(_TEXT_KEYS[kind], 0) is None:
                pass
            case _:
                raise ValueError('a content part must look like {"type": "text", "text": "..."}')
    return fields | {"content": "\n".join(texts)}
