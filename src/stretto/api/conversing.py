"""From a body in OpenAI's chat form, which every chat dialect translates to, to requests."""

import json
import re
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from stretto.api.bodies import GenerationBody
from stretto.api.call import Call
from stretto.api.custom_tools import CustomFunction
from stretto.api.wire import Json
from stretto.chat.conversation import MOST_TOOLS, Conversation
from stretto.chat.options import MOST_LOGPROBS
from stretto.chat.turn import Turn
from stretto.core.errors import RequestError
from stretto.core.fields import describe
from stretto.engine.messages import Request

Alternatives = Annotated[int, Field(ge=0, le=MOST_LOGPROBS)]

# Claude Code changes this line of its system prompt with every request, which would defeat the
# cache. Proxies carry it into the other dialects.
BILLING = re.compile(r"^[ \t]*x-anthropic-billing-header:[^\n]*\n*", re.MULTILINE)


class ChatBody(GenerationBody, Conversation):
    logprobs: bool = False
    top_logprobs: Alternatives = 0

    @model_validator(mode="before")
    @classmethod
    def _without_billing(cls, given: Any) -> Any:
        match given:
            case {"messages": list(messages)}:
                kept = (_unbilled(message) for message in messages)
                return given | {"messages": [message for message in kept if message != _GONE]}
        return given

    @model_validator(mode="before")
    @classmethod
    def _with_custom_tools(cls, given: Any) -> Any:
        match given:
            case {"tools": list(tools)} if len(tools) <= MOST_TOOLS:
                functions = [_as_function(tool, index) for index, tool in enumerate(tools)]
                return given | {
                    "tools": functions,
                    "tool_choice": _chosen(given.get("tool_choice")),
                }
        return given

    @property
    def custom_tools(self) -> set[str]:
        return {each.name for each in self.declared_functions() if isinstance(each, CustomFunction)}

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs or self.n_probs or 0 if self.logprobs else super().alternatives

    def turn(self, call: Call) -> Turn:
        turn, memory = call.service.chat.turn(self, call.sender), call.service.reply_memory
        if memory and call.service.with_defaults(self).cache_prompt:
            return memory.applied(turn, self.messages, call.tenant)
        return turn

    def prepare(self, call: Call) -> tuple[Turn, list[Request]]:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs", "it needs logprobs to be true")
        turn = self.turn(call)
        constraints = {
            "grammar": turn.grammar,
            "reasoning": turn.reasoning,
            "preserved": turn.preserved,
        }
        return turn, self.requests(call.service, [turn.prompt], call.tenant, **constraints)

    def count(self, call: Call) -> int:
        return len(self.prefixed(call.service, self.turn(call).prompt).tokens)

    @classmethod
    def single(cls, given: dict[str, Any]) -> Self:
        """For the dialects that have one reply to a call."""
        return cls.parse(given | {"n": 1, "n_cmpl": 1, "echo": False, "return_progress": False})


def text_part(value: Any) -> Json:
    """What is not text reaches the model as JSON."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return {"type": "text", "text": text}


def _as_function(tool: Any, index: int) -> Any:
    match tool:
        case {"type": "custom"}:
            try:
                return {"function": CustomFunction.model_validate(tool.get("custom"))}
            except ValidationError as error:
                field, problem = describe(error)
                place = f"tools[{index}].custom.{field}".removesuffix(".body")
                raise RequestError(place, problem) from None
    return tool


def _chosen(choice: Any) -> Any:
    """With custom tools named as functions are."""
    match choice:
        case {"type": "custom", "custom": named}:
            return {"type": "function", "function": named}
        case {"allowed_tools": {"tools": list(tools)} as allowed}:
            return choice | {"allowed_tools": allowed | {"tools": [*map(_chosen, tools)]}}
    return choice


_GONE = object()


def _unbilled(message: Any) -> Any:
    match message:
        case {"role": "system" | "developer", "content": str() | list() as content}:
            kept = (
                BILLING.sub("", content) if isinstance(content, str) else _unbilled_parts(content)
            )
            return message | {"content": kept} if kept or not content else _GONE
    return message


def _unbilled_parts(parts: list[Any]) -> list[Any]:
    kept = []
    for part in parts:
        match part:
            case {"text": str(text)} if BILLING.search(text):
                kept += [part | {"text": rest} for rest in [BILLING.sub("", text)] if rest]
            case _:
                kept.append(part)
    return kept
