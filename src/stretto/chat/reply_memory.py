"""Reply memory: a reply that comes back equal in meaning gets the tokens that were generated.

Each entry holds the whole sequence that ended in its reply, with the replies before it already
put in. So a prompt needs one splice, at the latest reply that is known.
"""

import hashlib
import json
import threading
from array import array
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from stretto.chat.message import Message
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
        before = _digests(fresh, [header])[header]
        entry = _Entry(header, before, array("i", prompt.tokens + reply), places)
        with self._lock:
            self._forget(key, entry.before)
            self._entries.setdefault(key, {})[entry.before] = entry
            self._by_use[key, entry.before] = None
            self._size += entry.size
            while self._size > _MOST_BYTES:
                self._forget(*next(iter(self._by_use)))

    def _spliced(self, fresh: Prompt, messages: Sequence[Message], tenant: str) -> Prompt:
        for key, entry in self._recalled(fresh, messages, tenant):
            if end := self._end_of(messages[key.message : key.message + 2], entry, fresh.tokens):
                earlier, later = fresh.media[: len(entry.places)], fresh.media[len(entry.places) :]
                if any(at < end for at, _ in later):  # the client has added one to the reply
                    continue
                rest = Prompt(fresh.tokens, later).with_opening(entry.tokens.tolist(), end)
                moved = zip(entry.places, (run for _, run in earlier), strict=True)
                return Prompt(rest.tokens, (*moved, *rest.media))
        return fresh

    def _recalled(
        self, fresh: Prompt, messages: Sequence[Message], tenant: str
    ) -> Iterator[tuple[_Key, _Entry]]:
        """The replies that are known with all that comes before them, latest first."""
        keys = [
            _Key(tenant, index, _essence(_meaning(message)))
            for index, message in enumerate(messages)
            if message.role == "assistant"
        ]
        with self._lock:
            places = {key: {e.header for e in self._entries.get(key, {}).values()} for key in keys}
        digests = _digests(fresh, set().union(*places.values()))
        for key in reversed(keys):
            for header in places[key]:
                if entry := self._use(key, digests[header]):
                    yield key, entry

    def _use(self, key: _Key, before: bytes) -> _Entry | None:
        with self._lock:
            if entry := self._entries.get(key, {}).get(before):
                self._by_use.move_to_end((key, before))
            return entry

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


def _meaning(message: Message) -> Meaning:
    calls = [(call.name, call.arguments) for call in message.tool_calls]
    return Meaning(message.content, message.reasoning_content, calls)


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


def _digests(prompt: Prompt, ends: Iterable[int]) -> dict[int, bytes]:
    """Of the prompt up to each end, in one pass. Two pictures of one size have the same tokens."""
    tokens, pixels, media = hashlib.sha256(), hashlib.sha256(), deque(prompt.media)
    found = {}
    for start, end in pairwise([0, *sorted(ends)]):
        tokens.update(array("i", prompt.tokens[start:end]))
        while media and media[0][0] < end:
            at, run = media.popleft()
            pixels.update(b"%d%b" % (at, run.tile.digest))
        found[end] = tokens.digest() + pixels.digest()
    return found
