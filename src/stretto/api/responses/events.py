"""A reply as Responses' items and events."""

import time
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from stretto.api.call import Call
from stretto.api.custom_tools import FreeText
from stretto.api.generation import Dialect, Update
from stretto.api.reports import losses, probabilities, timings
from stretto.api.responses.request import Translation
from stretto.api.responses.store import Stored, item_id, new_response_id
from stretto.api.responses.tools import Origin
from stretto.api.transcript import Block, Change, Transcript
from stretto.api.wire import Json
from stretto.chat.turn import Turn
from stretto.core.errors import StrettoError
from stretto.engine.messages import Finished, Request, Token

# The fields of a request that its response repeats, with their defaults
_REPEATED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "reasoning": None,
    "store": True,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "truncation": "disabled",
}
# For each type of item: the prefix of its id, the stem of its events, and the key of its text
_ITEMS = {
    "reasoning": ("rs", "reasoning_text", "text"),
    "message": ("msg", "output_text", "text"),
    "function_call": ("fc", "function_call_arguments", "arguments"),
    "custom_tool_call": ("ctc", "custom_tool_call_input", "input"),
}


class Responses(Dialect):
    names_events = True

    def __init__(self, call: Call, translation: Translation, turn: Turn, request: Request) -> None:
        self._call, self._translation, self._transcript = call, translation, Transcript(turn)
        self._numbers, self._free_text = count(), FreeText()
        self._reports_logprobs = request.top_logprobs is not None
        self._logprobs: list[Json] = []  # of the open message
        self._scored: list[Token] = []  # whose text the parser still holds back
        self._response: Json = {
            "id": new_response_id(),
            "object": "response",
            "created_at": int(time.time()),
            "model": call.service.name,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
            "temperature": request.sampling.temperature,
            "top_p": request.sampling.top_p,
            **{key: translation.given.get(key, usual) for key, usual in _REPEATED.items()},
        }

    def opening(self) -> Iterator[Json]:
        yield self._event("created", response=self._response)
        yield self.keep_alive()

    def chunks(self, index: int, update: Update) -> Iterator[Json]:
        for change in self._changes(update):
            yield from self._events(change)
        if isinstance(update, Finished):
            self._finish(update)
            yield self._event(
                self._response["status"], response=self._response, timings=timings(update.usage)
            )

    def collect(self, index: int, update: Update) -> None:
        for change in self._changes(update):
            self._apply(change)
        if isinstance(update, Finished):
            self._finish(update)
            self._response |= losses(update.usage)

    def keep_alive(self) -> Json:
        """Codex times events, and takes no notice of comments."""
        return self._event("in_progress", response=self._response)

    def failure(self, error: StrettoError) -> Json:
        failed = {"status": "failed", "error": {"code": "server_error", "message": str(error)}}
        return self._event("failed", response=self._response | failed)

    def whole(self) -> Json:
        return self._response

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

    def _changes(self, update: Update) -> Iterable[Change]:
        if self._reports_logprobs and isinstance(update, Token):
            self._scored.append(update)
        return self._transcript.read(update) if isinstance(update, Token | Finished) else ()

    def _apply(self, change: Change) -> tuple[str, Json]:
        """To the response. Returns the text that the item gains, and the scores of that."""
        block, kind, delta = change.block, self._type_of(change.block), change.text
        if change.kind == "open":
            self._free_text, self._logprobs = FreeText(), []
        elif kind == "custom_tool_call":
            free = self._free_text
            delta = free.feed(delta) if change.kind == "grow" else free.finish(block.arguments)
        scores = self._scores(kind) if delta else {}
        if change.kind == "close":
            text = self._free_text.text if kind == "custom_tool_call" else block.text
            self._response["output"].append(self._item(block, text))
        return delta, scores

    def _events(self, change: Change) -> Iterator[Json]:
        delta, scores = self._apply(change)
        block, kind = change.block, self._type_of(change.block)
        (_, stem, key), has_parts = _ITEMS[kind], block.kind != "call"
        place = {"item_id": self._id(block), "output_index": block.index} | (
            {"content_index": 0} if has_parts else {}
        )

        if change.kind == "open":
            item = self._item(block, "") | {"status": "in_progress"}
            empty: Json = {"content": []} if has_parts else {}
            yield self._event("output_item.added", output_index=block.index, item=item | empty)
            if has_parts:
                yield self._event("content_part.added", **place, part=item["content"][0])
            return

        if delta:
            yield self._event(f"{stem}.delta", **place, delta=delta, **scores)
        if change.kind == "close":
            item = self._response["output"][-1]
            text = (item["content"][0] if has_parts else item)[key]
            extra: Json = {
                "message": {"logprobs": self._logprobs},
                "function_call": {"name": item.get("name")},
            }
            yield self._event(f"{stem}.done", **place, **{key: text}, **extra.get(kind, {}))
            if has_parts:
                yield self._event("content_part.done", **place, part=item["content"][0])
            yield self._event("output_item.done", output_index=block.index, item=item)

    def _scores(self, kind: str) -> Json:
        scored, self._scored = self._scored, []
        if kind != "message":
            return {}
        entries = probabilities(scored, self._call.service.model.tokenizer)
        self._logprobs += entries
        return {"logprobs": entries}

    def _origin(self, block: Block) -> Origin:
        return self._translation.tools.origins.get(block.name, Origin(block.name))

    def _type_of(self, block: Block) -> str:
        if block.kind == "call":
            return "custom_tool_call" if self._origin(block).custom else "function_call"
        return "reasoning" if block.kind == "thought" else "message"

    def _id(self, block: Block) -> str:
        return item_id(_ITEMS[self._type_of(block)][0], self._response["id"], block.index)

    def _item(self, block: Block, text: str) -> Json:
        kind, id_ = self._type_of(block), self._id(block)
        item = {"id": id_, "type": kind, "status": "completed" if block.complete else "incomplete"}
        if kind == "reasoning":
            content = [{"type": "reasoning_text", "text": text}]
            return item | {"summary": [], "content": content, "encrypted_content": ""}
        if kind == "message":
            part = {"type": "output_text", "text": text, "annotations": []}
            return item | {
                "role": "assistant",
                "content": [part | {"logprobs": list(self._logprobs)}],
            }
        name, namespace, _ = self._origin(block)
        item |= {"call_id": block.call_id, "name": name, _ITEMS[kind][2]: text}
        return item | {"namespace": namespace} if namespace else item

    def _finish(self, ending: Finished) -> None:
        usage, complete = ending.usage, ending.finish_reason == "stop"
        self._response |= {
            "status": "completed" if complete else "incomplete",
            "completed_at": int(time.time()) if complete else None,
            "incomplete_details": None if complete else {"reason": "max_output_tokens"},
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {
                    "cached_tokens": usage.cached_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": usage.reply_tokens,
                "output_tokens_details": {"reasoning_tokens": self._transcript.reasoning_tokens},
                "total_tokens": usage.prompt_tokens + usage.reply_tokens,
            },
        }
        if self._translation.store:
            stored = Stored(self._translation.items, self._response)
            self._call.memory.responses.add(self._call.tenant, stored)
