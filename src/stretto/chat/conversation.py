"""A chat request, in OpenAI's form. The other dialects are translated to it."""

import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field, field_validator

from stretto.chat.message import Message
from stretto.core.errors import RequestError
from stretto.core.fields import Fields, Text
from stretto.core.serving import ReasoningFormat

MOST_TOOLS = 1024
_TOOL_NAME = re.compile(r'(?! )[^\x00-\x1f"\\<>{}\[\]]{1,256}(?<! )')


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
