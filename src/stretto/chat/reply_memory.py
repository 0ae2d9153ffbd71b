"""Reply memory: a reply that comes back equal in meaning gets the tokens that were generated.

Each entry holds the whole sequence that ended in its reply, with the replies before it already
put in. So a prompt needs one splice, at the latest reply that is known.
"""

import hashlib
import json
import threading
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from stretto.chat.conversation import Message
from stretto.chat.outline import headers
from stretto.chat.parts import Meaning
from stretto.chat.prompts import Prompt
from stretto.chat.replies.values import json_object
from stretto.chat.turn import Turn
from stretto.weights.tokenizer import Tokenizer

_MOST_BYTES = 64 * 2**20
_ENTRY_BYTES = 512
# An end token comes before these. In templates like GLM's, none comes before other roles.
_ANSWERING = ("user", "tool", "function")


class _Key(NamedTuple):
    tenant: str
    message: int
    meaning: bytes


class _Entry(NamedTuple):
    header: int  # where the reply's header was in the prompt, as the template rendered that
    before: bytes  # the digest of what came before it
    tokens: "array[int]"  # as the model read and wrote them, without an end token
    places: "array[int]"  # of the runs of media among those

    @property
    def size(self) -> int:
        return _ENTRY_BYTES + (len(self.tokens) + len(self.places)) * self.tokens.itemsize


class ReplyMemory:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._lock, self._size = tokenizer, threading.Lock(), 0
        # Short replies are the same in many conversations.
        self._entries: dict[_Key, dict[bytes, _Entry]] = {}
        self._by_use: OrderedDict[tuple[_Key, bytes], None] = OrderedDict()

    def applied(self, turn: Turn, messages: Sequence[Message], tenant: str) -> Turn:
        """The turn with the remembered tokens, and ready to remember its own reply."""
        fresh = turn.prompt
        if (prompt := self._spliced(fresh, messages, tenant)).tokens != fresh.tokens:
            text = turn.text if prompt.media else self._tokenizer.decode(prompt.tokens)
            turn = replace(turn, tokens=prompt.tokens, media=prompt.media, text=text)
        if turn.expected.is_begun:
            return turn
        return replace(turn, remember=partial(self._remember, tenant, len(messages), fresh, prompt))

    def _remember(
        self,
        tenant: str,
        message: int,
        fresh: Prompt,
        prompt: Prompt,
        meaning: Meaning,
        reply: list[int],
    ) -> None:
        header = max(headers(self._tokenizer, fresh.tokens), default=0)
        if not header or any(at >= header for at, _ in fresh.media):
            return
        if reply and reply[-1] in self._tokenizer.end_tokens:
            reply = reply[:-1]
        key = _Key(tenant, message, _essence(meaning))
        places = array("i", (at for at, _ in prompt.media))
        entry = _Entry(header, _digest(fresh, header), array("i", prompt.tokens + reply), places)
        with self._lock:
            self._forget(key, entry.before)
            self._entries.setdefault(key, {})[entry.before] = entry
            self._by_use[key, entry.before] = None
            self._size += entry.size
            while self._size > _MOST_BYTES:
                self._forget(*next(iter(self._by_use)))

    def _spliced(self, fresh: Prompt, messages: Sequence[Message], tenant: str) -> Prompt:
        for index in reversed(range(len(messages))):
            if (message := messages[index]).role != "assistant":
                continue
            calls = [(call.name, call.arguments) for call in message.tool_calls]
            meaning = Meaning(message.content, message.reasoning_content, calls)
            entry = self._recall(_Key(tenant, index, _essence(meaning)), fresh)
            if entry and (end := self._end_of(messages[index : index + 2], entry, fresh.tokens)):
                earlier, later = fresh.media[: len(entry.places)], fresh.media[len(entry.places) :]
                if any(at < end for at, _ in later):  # the client has added one to the reply
                    continue
                rest = Prompt(fresh.tokens, later).with_opening(entry.tokens.tolist(), end)
                moved = zip(entry.places, (run for _, run in earlier), strict=True)
                return Prompt(rest.tokens, (*moved, *rest.media))
        return fresh

    def _recall(self, key: _Key, fresh: Prompt) -> _Entry | None:
        with self._lock:
            entries = self._entries.get(key, {})
            for header in {entry.header for entry in entries.values()}:
                if entry := entries.get(_digest(fresh, header)):
                    self._by_use.move_to_end((key, entry.before))
                    return entry
        return None

    def _end_of(self, messages: Sequence[Message], entry: _Entry, fresh: list[int]) -> int | None:
        """Where the first ends in the prompt, unless the template shows less of it, or more."""
        tokenizer, (message, *following) = self._tokenizer, messages
        ends = (at for at in range(entry.header, len(fresh)) if fresh[at] in tokenizer.end_tokens)
        if not (end := next(ends, None)):
            return None
        shown = tokenizer.decode(fresh[entry.header : end])
        is_whole = all(
            text.strip() in shown for text in (message.content, message.reasoning_content)
        )
        has_ids = any(call.id and call.id[-9:] in shown for call in message.tool_calls)
        has_more = any(_is_shown(each, shown) for each in following if each.role not in _ANSWERING)
        return end if is_whole and not has_ids and not has_more else None

    def _forget(self, key: _Key, before: bytes) -> None:
        if entry := self._entries.get(key, {}).pop(before, None):
            self._size -= entry.size
            del self._by_use[key, before]
            if not self._entries[key]:
                del self._entries[key]


def _is_shown(message: Message, shown: str) -> bool:
    texts = message.content, message.reasoning_content, *(call.name for call in message.tool_calls)
    return any(text in shown for text in map(str.strip, texts) if text)


def _essence(meaning: Meaning) -> bytes:
    """The same whatever the order of keys, the escapes, and the space around things."""
    try:
        calls = [(name, _parsed(arguments)) for name, arguments in meaning.calls]
        essence = meaning.content.strip(), meaning.reasoning.strip(), calls
        return hashlib.sha256(json.dumps(essence, sort_keys=True).encode()).digest()
    except RecursionError:
        return b""


def _parsed(arguments: Any) -> Any:
    parsed = json_object(arguments) if isinstance(arguments, str) else None
    return json.loads(json.dumps(arguments if parsed is None else parsed), parse_float=_number)


def _number(text: str) -> float:
    """JavaScript writes 2.0 as 2."""
    return int(value) if (value := float(text)).is_integer() else value


def _digest(prompt: Prompt, end: int) -> bytes:
    """Two pictures of one size have the same tokens."""
    digest = hashlib.sha256(array("i", prompt.tokens[:end]))
    for at, run in prompt.media:
        if at < end:
            digest.update(b"%d%b" % (at, run.tile.digest))
    return digest.digest()
