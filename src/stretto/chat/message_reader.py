"""A client's messages, to what is said in them: texts in disguise, and media as sentinels."""

from collections.abc import Collection
from itertools import groupby, takewhile
from typing import Any

from stretto.chat.attachments import Attachment, Prepared
from stretto.chat.disguise import Disguise
from stretto.chat.enclosures import Enclosures
from stretto.chat.history import Invocation, Said
from stretto.chat.media_reader import Item, MediaReader, Sender, limitation, refusal
from stretto.chat.message import Message, PastCall, separator_of
from stretto.chat.replies.json_reader import DEEPEST
from stretto.chat.replies.values import is_json, json_object
from stretto.core.errors import ContextExceededError

_ROLES = {"developer": "system", "function": "tool"}


class MessageReader:
    def __init__(self, disguise: Disguise, media: MediaReader | None) -> None:
        self._disguise, self._media = disguise, media

    def read_media(self, messages: list[Message], sender: Sender) -> None:
        """What a user has just sent may be refused. In history, that would end the conversation."""
        items, newest = [], _just_sent(messages)
        for index, message in enumerate(messages):
            for attachment in message.attachments:
                item = Item(attachment, attachment.place_in(index), is_required=index == newest)
                if self._media and attachment.kind in self._media.kinds:
                    items.append(item)
                elif item.is_required:
                    raise refusal(self._media, attachment, item.place)
        if self._media:
            self._media.read(items, sender)

    def said(self, message: Message, tags: Collection[str], enclosures: Enclosures) -> Said:
        hide = self._disguise.hide
        role = _ROLES.get(message.role, message.role)
        if role != "assistant":
            call_id, name = hide([message.tool_call_id, message.name])
            return Said(role, self._content(message, (), enclosures), call_id=call_id, name=name)
        calls = [
            Invocation(*hide([call.id, call.name or "unknown", _arguments(call)]))
            for call in message.tool_calls
        ]
        content = self._content(message, tags, enclosures)
        reasoning = hide(message.reasoning_content, tags)
        return Said(role, content, reasoning, calls, name=hide(message.name))

    def _content(self, message: Message, tags: Collection[str], enclosures: Enclosures) -> str:
        """Nothing comes between a medium and its neighbours, as in the family's own template."""
        pieces = [p if isinstance(p, str) else self._seen(p) for p in message.parts]
        shown: list[str] = []
        for is_text, run in groupby(pieces or [message.content], lambda p: isinstance(p, str)):
            if is_text:
                text = separator_of(message.role).join(map(str, run))
                shown.append(self._disguise.hide(text, tags))
            else:
                shown += (enclosures.sentinel(each) for each in run if isinstance(each, Prepared))
        return "".join(shown)

    def _seen(self, attachment: Attachment) -> Prepared | str:
        """The medium, or a note in its place."""
        match outcome := attachment.outcome:
            case Prepared():
                return outcome
            case ContextExceededError():
                return f"[{attachment.kind} omitted: it is too large for the context]"
        return f"[{attachment.kind} omitted: {outcome or limitation(self._media)}]"


def _just_sent(messages: list[Message]) -> int | None:
    """The message that a user can still change."""
    last = len(messages) - 1
    while last > 0 and messages[last].role == "assistant" and not messages[last].tool_calls:
        last -= 1
    turn = list(takewhile(lambda at: messages[at].role != "assistant", range(last, -1, -1)))
    index = next((at for at in turn if messages[at].role == "user"), None)
    if index is None or any(messages[at].role in ("tool", "function") for at in turn if at < index):
        return None  # agents attach what a tool has read to a user message
    return index


def _arguments(call: PastCall) -> dict[str, Any]:
    """What is not an object is shown inside one, so that the model sees its mistake."""
    given = call.arguments
    if not is_json(given, DEEPEST):
        return {}
    if isinstance(given, str) and (parsed := json_object(given)) is not None:
        return parsed
    if isinstance(given, dict):
        return given
    return {} if given in (None, "") else {"arguments": given}
