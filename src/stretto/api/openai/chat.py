"""/v1/chat/completions"""

from collections.abc import Iterator, Sequence
from typing import Literal

from starlette.responses import Response

from stretto.api.call import Call
from stretto.api.conversing import ChatBody
from stretto.api.custom_tools import FreeText
from stretto.api.generation import GenerationResponse, Update, exhaust
from stretto.api.openai.envelope import Completion
from stretto.api.reports import probabilities
from stretto.api.transcript import Block, Change, Transcript
from stretto.api.wire import Json, json_response
from stretto.chat.service import Service
from stretto.chat.turn import Turn
from stretto.core.fields import Fields
from stretto.engine.messages import Finished, Request, Token


class _ChatBody(ChatBody):
    reasoning_control: bool = False


def create(call: Call) -> GenerationResponse:
    service, body = call.service, _ChatBody.parse(call.body)
    asked = call.fields.get("reasoning_format", service.serving.chat.reasoning_format)
    if body.stream and asked == "deepseek-legacy":
        body.reasoning_format = "none"
    turn, requests = body.prepare(call)
    dialect = _Chat(service, body, requests, turn)
    response = GenerationResponse(service.engine, body, requests, dialect)
    if body.reasoning_control:
        call.memory.controllable[call.tenant, dialect.id] = response
    return response


def count_tokens(call: Call) -> Response:
    count = ChatBody.parse(call.body).count(call)
    return json_response({"object": "response.input_tokens", "input_tokens": count})


class _ControlBody(Fields):
    id: str
    action: Literal["reasoning_end"]


def control(call: Call) -> Response:
    response = call.memory.controllable.get((call.tenant, _ControlBody.parse(call.body).id))
    if not (tickets := list(response.tickets) if response else []):
        problem = "no running reply has that id and has set reasoning_control"
        return json_response({"success": False, "message": problem})
    for ticket in tickets:
        ticket.end_reasoning()
    return json_response({"success": True})


class _Chat(Completion):
    whole_object, chunk_object = "chat.completion", "chat.completion.chunk"

    def __init__(
        self, service: Service, body: ChatBody, requests: Sequence[Request], turn: Turn
    ) -> None:
        super().__init__(service, body, requests)
        self._transcripts = [Transcript(turn) for _ in requests]
        self._is_legacy = bool(body.functions and not body.tools)
        self._echo = turn.prefill if body.echo else ""
        self._custom_tools, self._inputs = body.custom_tools, [FreeText() for _ in requests]

    def collect(self, index: int, update: Update) -> None:
        super().collect(index, update)
        if isinstance(update, Token | Finished):
            exhaust(self._transcripts[index].read(update))

    def opening(self) -> Iterator[Json]:
        for index in range(len(self._requests)):
            yield self._chunk(
                index, {"delta": {"role": "assistant", "content": self._echo or None}}
            )

    def _entries(self, index: int, update: Update) -> Iterator[Json]:
        if not isinstance(update, Token | Finished):
            yield {"delta": {}}
            return
        transcript = self._transcripts[index]
        deltas = [self._shaped(self._delta(index, change)) for change in transcript.read(update)]
        entries: list[Json] = [{"delta": delta} for delta in deltas if delta]
        if isinstance(update, Finished):
            entries.append({"delta": {}, "finish_reason": self._finish_reason(index)})
        elif self._reports_logprobs:
            entries = entries or [{"delta": {}}]
            entries[0]["logprobs"] = {"content": probabilities([update], self._tokenizer)}
        yield from entries

    def _whole_entry(self, index: int) -> Json:
        transcript = self._transcripts[index]
        message: Json = {"role": "assistant", "content": self._echo + transcript.joined("answer")}
        if thoughts := transcript.joined("thought"):
            message["reasoning_content"] = thoughts
        if calls := transcript.calls:
            message |= {
                "content": message["content"] or None,
                "tool_calls": [self._call(c, self._whole_text(c)) for c in calls],
            }
        entry = {"message": self._shaped(message), "finish_reason": self._finish_reason(index)}
        if self._reports_logprobs:
            entry["logprobs"] = {"content": probabilities(self._tokens[index], self._tokenizer)}
        return entry

    def _finish_reason(self, index: int) -> str:
        reason = self._endings[index].finish_reason
        if reason == "stop" and self._transcripts[index].calls:
            return "function_call" if self._is_legacy else "tool_calls"
        return reason

    def _shaped(self, message: Json) -> Json:
        """A request with `functions` is answered with one `function_call`."""
        if self._is_legacy and (calls := message.pop("tool_calls", None)):
            message["function_call"] = calls[0]["function"]
        return message

    def _whole_text(self, call: Block) -> str:
        if call.name not in self._custom_tools:
            return call.text
        return (reader := FreeText()).feed(call.text) + reader.finish(call.arguments)

    def _call(self, block: Block, text: str) -> Json:
        kind, key = self._kind(block)
        return {"id": block.call_id, "type": kind, kind: {"name": block.name, key: text}}

    def _kind(self, call: Block) -> tuple[str, str]:
        """Its type, and the key of its text."""
        return ("custom", "input") if call.name in self._custom_tools else ("function", "arguments")

    def _delta(self, index: int, change: Change) -> Json:
        block, text = change.block, change.text
        if block.kind != "call":
            return (
                {"content" if block.kind == "answer" else "reasoning_content": text} if text else {}
            )
        # A call closes when the next is already listed.
        place = {"index": self._transcripts[index].calls.index(block)}
        if change.kind == "open":
            self._inputs[index] = FreeText()
            return {"tool_calls": [place | self._call(block, "")]}
        (kind, key), reader = self._kind(block), self._inputs[index]
        if kind == "custom":
            text = reader.feed(text) if change.kind == "grow" else reader.finish(block.arguments)
        return {"tool_calls": [place | {kind: {key: text}}]} if text else {}
