"""/v1/messages and its count of tokens."""

from collections.abc import Iterator

from starlette.responses import Response

from stretto.api.anthropic.request import translate
from stretto.api.call import Call
from stretto.api.errors import anthropic_error
from stretto.api.generation import Dialect, GenerationResponse, Update, exhaust
from stretto.api.reports import losses
from stretto.api.transcript import Block, Change, Transcript
from stretto.api.wire import Json, json_response, new_id
from stretto.chat.turn import Turn
from stretto.core.errors import StrettoError
from stretto.engine.messages import Finished, Token

_STOP_REASONS = {
    "end": "end_turn",
    "stop": "stop_sequence",
    "context": "model_context_window_exceeded",
}
_DELTAS = {
    "thought": ("thinking_delta", "thinking"),
    "answer": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


def create(call: Call) -> GenerationResponse:
    body = translate(call.fields)
    turn, requests = body.prepare(call)
    dialect = _Messages(call.service.name, turn, requests[0].most_read)
    return GenerationResponse(call.service.engine, body, requests, dialect)


def count_tokens(call: Call) -> Response:
    return json_response({"input_tokens": translate(call.fields).count(call)})


class _Messages(Dialect):
    names_events = True

    def __init__(self, model: str, turn: Turn, prompt_tokens: int) -> None:
        self._transcript = Transcript(turn, "toolu_")
        self._message: Json = {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            # How much is cached is known only once the request leaves the queue.
            "usage": _usage(prompt_tokens, 0, 0),
        }

    def opening(self) -> Iterator[Json]:
        yield {"type": "message_start", "message": self._message}

    def chunks(self, index: int, update: Update) -> Iterator[Json]:
        if isinstance(update, Token | Finished):
            for change in self._transcript.read(update):
                yield from _events(change)
        if isinstance(update, Finished):
            stop = self._finish(update)
            yield {
                "type": "message_delta",
                "delta": stop,
                "usage": self._message["usage"],
            } | losses(update.usage)
            yield {"type": "message_stop"}

    def collect(self, index: int, update: Update) -> None:
        if isinstance(update, Token | Finished):
            exhaust(self._transcript.read(update))
        if isinstance(update, Finished):
            self._finish(update)

    def keep_alive(self) -> Json:
        return {"type": "ping"}

    def failure(self, error: StrettoError) -> Json:
        return anthropic_error(error)

    def whole(self) -> Json:
        return self._message | {"content": [_content(block) for block in self._transcript.blocks]}

    def _finish(self, ending: Finished) -> Json:
        reason, counts = _STOP_REASONS.get(ending.reason, "max_tokens"), ending.usage
        if ending.finish_reason == "stop" and self._transcript.calls:
            reason = "tool_use"
        stop = {"stop_reason": reason, "stop_sequence": ending.stop_text or None}
        usage = _usage(counts.prompt_tokens, counts.cached_tokens, counts.reply_tokens)
        self._message |= stop | {"usage": usage} | losses(counts)
        return stop


def _usage(prompt: int, cached: int, written: int) -> Json:
    return {
        "input_tokens": prompt - cached,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": written,
    }


def _content(block: Block) -> Json:
    match block.kind:
        case "thought":
            return {"type": "thinking", "thinking": block.text, "signature": ""}
        case "answer":
            return {"type": "text", "text": block.text}
    return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": block.arguments}


def _events(change: Change) -> Iterator[Json]:
    def event(kind: str, **fields: Json) -> Json:
        return {"type": f"content_block_{kind}", "index": change.block.index, **fields}

    match change.kind:
        case "open":
            yield event("start", content_block=_content(change.block))
        case "grow":
            kind, key = _DELTAS[change.block.kind]
            yield event("delta", delta={"type": kind, key: change.text})
        case "close":
            if change.block.kind == "thought":
                yield event("delta", delta={"type": "signature_delta", "signature": ""})
            yield event("stop")
