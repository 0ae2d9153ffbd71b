"""Messages, repaired so that a template takes and shows all of them.

Every repair is made where the fault is and depends on nothing after that turn, so a conversation
that grows keeps its earlier tokens.
"""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile
from typing import Any, NamedTuple

from stretto.chat.habits import Entry, Habits, with_parts
from stretto.chat.replies.formats import to_json

NO_RESULT = "The call was not answered."
_MOST_ROLES = 16  # each costs a rendering
_NINE_CHARACTERS = re.compile("[A-Za-z0-9]{9}")


class Invocation(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Said:
    """A message, with its control-token text disguised."""

    role: str
    content: str
    reasoning: str = ""
    calls: list[Invocation] = field(default_factory=list)
    call_id: str = ""
    name: str = ""


def repaired(messages: list[Said], habits: Habits, *, opens_reply: bool) -> list[Entry]:
    said = list(_paired(messages, leaves_last_open=not opens_reply))
    said = list(_with_calls_shown(said, habits))
    said = _with_roles_shown(said, habits)
    said = list(_in_turns(said, habits))
    entries = [_entry(message, habits) for message in said]
    return list(map(with_parts, entries)) if habits.wants_parts else entries


def merged(messages: list[Said]) -> Said:
    """Only the last may have calls."""
    content = _paragraphs(*(message.content for message in messages))
    reasoning = _paragraphs(*(message.reasoning for message in messages))
    return replace(messages[-1], content=content, reasoning=reasoning)


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _as_user(result: Said) -> Said:
    return Said("user", f"<tool_response>\n{result.content}\n</tool_response>")


def _paired(messages: list[Said], *, leaves_last_open: bool) -> Iterator[Said]:
    """Each call is followed by one result, in the order of the calls. Other results become text."""
    turns: list[list[Said]] = [[]]
    for is_reply, group in groupby(messages, key=lambda message: message.role == "assistant"):
        run = list(group)
        if not is_reply:
            turns[-1] += run
            continue
        plain = list(takewhile(lambda message: not message.calls, run))
        turns += ([message] for message in plain)
        if calling := run[len(plain) :]:  # one reply, sent as a message for each call
            calls = [call for message in calling for call in message.calls]
            turns.append([replace(merged(calling), calls=calls)])
    for number, turn in enumerate(turns):
        if turn and turn[0].calls and not (leaves_last_open and turn is turns[-1] and not turn[1:]):
            yield from _answered(turn[0], turn[1:], number)
        else:
            yield from (_as_user(each) if each.role == "tool" else each for each in turn)


def _answered(calling: Said, following: list[Said], number: int) -> list[Said]:
    places: defaultdict[str, deque[int]] = defaultdict(deque)
    for place, call in enumerate(calling.calls):
        places[call.id].append(place)
    results: dict[int, Said] = {}
    others = []
    for message in following:
        if message.role == "tool" and places[message.call_id]:
            results[places[message.call_id].popleft()] = message
        else:
            others.append(message)
    # Where one side has no id, results go by order.
    waiting = deque(place for place in range(len(calling.calls)) if place not in results)
    rest, strays = [], []
    has_user_spoken = False
    for message in others:
        if message.role != "tool":
            rest.append(message)
            has_user_spoken |= message.role == "user"
        elif waiting and not (message.call_id and calling.calls[waiting[0]].id):
            results[waiting.popleft()] = message
        elif has_user_spoken:
            rest.append(_as_user(message))
        else:  # as a new user turn, it would make templates drop earlier reasoning
            strays.append(message.content)
    calls = [
        call._replace(id=call.id or f"call_{number}_{place}")
        for place, call in enumerate(calling.calls)
    ]
    answers = [
        Said(
            "tool", results[at].content if at in results else NO_RESULT, "", [], call.id, call.name
        )
        for at, call in enumerate(calls)
    ]
    answers[-1] = replace(answers[-1], content=_paragraphs(answers[-1].content, *strays))
    return [replace(calling, calls=calls), *answers, *rest]


def _with_calls_shown(messages: list[Said], habits: Habits) -> Iterator[Said]:
    waiting: deque[Invocation] = deque()  # each gets a message of its own, before its result
    for message in messages:
        if message.calls:
            is_single = habits.calls.separator is None
            if message.calls[1:] and (
                is_single or (habits.renders_calls and not habits.renders_parallel_calls)
            ):
                waiting += message.calls[1:]
                message = replace(message, calls=message.calls[:1])
            yield _calling(message, habits)
        elif message.role == "tool":
            yield message if habits.renders_results else _as_user(message)
            if waiting:
                yield _calling(Said("assistant", "", calls=[waiting.popleft()]), habits)
        else:
            yield message


def _calling(message: Said, habits: Habits) -> Said:
    place = "spelled"
    if habits.renders_calls:
        place = habits.text_beside_calls if message.content else "content"
    if place == "spelled":
        calls = habits.calls.spell([(call.name, call.arguments) for call in message.calls])
        return replace(message, content=f"{message.content}\n{calls}".lstrip("\n"), calls=[])
    has_both = message.content and message.reasoning
    if place == "reasoning" or (has_both and not habits.takes_reasoning_beside_text):
        reasoning = _paragraphs(message.reasoning, message.content)
        return replace(message, content="", reasoning=reasoning)
    return message


def _with_roles_shown(messages: list[Said], habits: Habits) -> list[Said]:
    """What the template has no role for joins the message before it, or is the user's."""
    leading = list(takewhile(lambda message: message.role == "system", messages))
    groups: list[list[Said]] = []
    is_borrowed = False  # the last group is the user's only for want of its own role
    if leading:
        is_borrowed = not habits.takes_system
        groups.append([replace(merged(leading), role="user" if is_borrowed else "system")])
    takes_role = dict.fromkeys(("user", "assistant", "tool"), True)
    for message in messages[len(leading) :]:
        role = message.role
        if role == "system":
            takes_role[role] = habits.takes_late_system
        elif role not in takes_role:
            takes_role[role] = len(takes_role) < _MOST_ROLES and habits.takes_role(role)
        if takes_role[role] and not (is_borrowed and role == "user"):
            groups.append([message])
        elif groups and groups[-1][0].role in ("user", "tool"):
            # As a new user turn after a result, it would make templates drop earlier reasoning.
            groups[-1].append(replace(groups[-1][0], content=message.content))
        else:
            groups.append([Said("user", message.content)])
        is_borrowed = not takes_role[role] and groups[-1][0].role == "user"
    return list(map(merged, groups))


def _in_turns(messages: list[Said], habits: Habits) -> Iterator[Said]:
    previous = "system"
    has_begun = False
    for role, group in groupby(messages, key=lambda message: message.role):
        run = list(group)
        if role == "assistant" and not has_begun and not habits.takes_assistant_first:
            yield Said("user", "")
        if role == "user" and previous == "tool" and not habits.takes_user_after_result:
            yield Said("assistant", "")
        if role != "tool" and run[1:] and not habits.takes_repeated_roles:
            run = [merged(run)]
        yield from run
        previous, has_begun = role, has_begun or role != "system"
    if not has_begun and not (messages and habits.takes_no_user):
        yield Said("user", "")


def _entry(message: Said, habits: Habits) -> Entry:
    entry: Entry = {"role": message.role, "content": message.content}
    if message.reasoning and (style := habits.style) and style.stays_in_content:
        entry["content"] = style.start + message.reasoning + style.end + message.content
    elif message.reasoning:
        entry["reasoning_content"] = entry["thinking"] = message.reasoning
    if message.calls:
        entry["tool_calls"] = [_call(call, habits) for call in message.calls]
    if not entry["content"] and message.role != "tool":
        entry["content"] = habits.no_content if message.calls else habits.nothing
    if message.role == "tool":
        entry["tool_call_id"] = _id(message.call_id, habits)
    if message.name:
        entry["name"] = message.name
    return entry


def _call(call: Invocation, habits: Habits) -> dict[str, Any]:
    arguments = to_json(call.arguments) if habits.wants_argument_text else call.arguments
    function = {"name": call.name, "arguments": arguments}
    return {"id": _id(call.id, habits), "type": "function", "function": function}


def _id(given: str, habits: Habits) -> str:
    """A template that is particular, as Mistral's are, wants nine letters or digits."""
    if _NINE_CHARACTERS.fullmatch(given) or habits.takes_any_id:
        return given
    return hashlib.sha256(given.encode()).hexdigest()[:9]
