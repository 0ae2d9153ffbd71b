"""What a chat template can express, found by rendering small conversations with it."""

from typing import Any

from stretto.chat.template import ChatTemplate
from stretto.core.errors import StrettoError

_MARK, _OTHER = "zq81probe", "zq82probe"
_QUESTION = {"role": "user", "content": "Hello"}


def template_abilities(template: ChatTemplate) -> dict[str, bool]:
    def rendered(*messages: dict[str, Any], **variables: Any) -> str:
        try:
            return template.render(
                {"messages": messages, "add_generation_prompt": True, **variables}
            )
        except StrettoError:
            return ""

    def after_calls(*names: str) -> str:
        calls = [
            {"id": "call00000", "type": "function", "function": {"name": name, "arguments": {}}}
            for name in names
        ]
        result = {"role": "tool", "tool_call_id": "call00000", "content": "Done"}
        calling = {"role": "assistant", "content": "", "tool_calls": calls}
        return rendered(_QUESTION, calling, *[result] * len(calls), tools=[_tool("other")])

    thought = dict.fromkeys(("reasoning_content", "thinking"), _MARK)
    answer = {"role": "assistant", "content": "Yes", **thought}
    return {
        "chat": _MARK in rendered({"role": "user", "content": _MARK}),
        "system_messages": _MARK in rendered({"role": "system", "content": _MARK}, _QUESTION),
        "tools": _MARK in rendered(_QUESTION, tools=[_tool(_MARK)]),
        "tool_calls": _MARK in after_calls(_MARK),
        "parallel_tool_calls": _OTHER in after_calls(_MARK, _OTHER),
        "reasoning": _MARK in rendered(_QUESTION, answer, add_generation_prompt=False),
        "enable_thinking": len({rendered(_QUESTION, enable_thinking=on) for on in (True, False)})
        > 1,
    }


def _tool(name: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {}, "required": []}
    function = {"name": name, "description": "A tool", "parameters": parameters}
    return {"type": "function", "function": function}
