"""From a body in OpenAI's chat form, which every chat dialect translates to, to requests."""

import json
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from stretto.api.billing import unbilled
from stretto.api.bodies import GenerationBody
from stretto.api.call import Call
from stretto.api.custom_tools import CustomFunction, as_functions
from stretto.api.wire import Json
from stretto.chat.conversation import MOST_TOOLS, Conversation
from stretto.chat.options import MOST_LOGPROBS
from stretto.chat.turn import Turn
from stretto.core.errors import RequestError
from stretto.engine.messages import Request

Alternatives = Annotated[int, Field(ge=0, le=MOST_LOGPROBS)]


class ChatBody(GenerationBody, Conversation):
    logprobs: bool = False
    top_logprobs: Alternatives = 0

    @model_validator(mode="before")
    @classmethod
    def _in_plain_form(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if isinstance(messages := given.get("messages"), list):
            given = given | {"messages": [*unbilled(messages)]}
        if isinstance(tools := given.get("tools"), list) and len(tools) <= MOST_TOOLS:
            given = given | as_functions(tools, given.get("tool_choice"))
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
