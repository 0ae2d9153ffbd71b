"""Puts a conversation through its template, in ever plainer forms until one is accepted."""

from contextlib import suppress
from itertools import takewhile
from typing import Any

from stretto.chat.enclosures import Enclosures
from stretto.chat.habits import Habits, PlainHabits
from stretto.chat.history import Said, repaired
from stretto.chat.replies.formats import CallFormat, to_json
from stretto.core.errors import RequestError

_TOOL_GUIDE = """\
You can call these tools, each of which is described in JSON:

{tools}

To call a tool, end your reply in this form, and you will be given the result:

{example}"""


def rendered(
    messages: list[Said],
    tools: list[Any],
    variables: dict[str, Any],
    habits: Habits,
    enclosures: Enclosures,
) -> str:
    def render(habits: Habits, *, lists_tools: bool) -> str:
        needs_guide = tools and not lists_tools
        said = _with_guide(messages, tools, habits.calls) if needs_guide else messages
        entries = repaired(said, habits, opens_reply=variables["add_generation_prompt"])
        given = variables | ({"tools": tools} if lists_tools else {})
        return enclosures.rendered(
            entries, habits, lambda shown: habits.template.render(given | {"messages": shown})
        )

    lists_tools = bool(tools) and habits.lists_tools
    try:
        return render(habits, lists_tools=lists_tools)
    except RequestError as first_error:
        # No probe foresees all: templates trip over schemas, and rare orders of roles.
        plain = PlainHabits(habits.template, habits.marks)
        fallbacks = [(habits, False), (plain, True)] if lists_tools else []
        for fallback, listing in [*fallbacks, (plain, False)]:
            with suppress(RequestError):
                return render(fallback, lists_tools=listing)
        raise first_error from None


def _with_guide(messages: list[Said], tools: list[Any], form: CallFormat) -> list[Said]:
    """For a template that does not list tools, the system message does."""
    guide = _TOOL_GUIDE.format(
        tools="\n".join(to_json(tool["function"]) for tool in tools),
        example=form.spell([("tool_name", {"parameter_name": "value"})]),
    )
    count = sum(1 for _ in takewhile(lambda message: message.role == "system", messages))
    return [*messages[:count], Said("system", guide), *messages[count:]]
