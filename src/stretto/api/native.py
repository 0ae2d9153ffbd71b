"""llama-server's own generation routes, /completion and /infill."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import Field

from stretto.api.bodies import GenerationBody, RawPromptBody
from stretto.api.call import Call
from stretto.api.generation import Dialect, GenerationResponse, Update
from stretto.api.reports import probabilities, progress, timings
from stretto.api.settings_report import generation_settings
from stretto.api.wire import Json
from stretto.chat.infill import Infill
from stretto.chat.prompts import Prompt
from stretto.chat.service import Service
from stretto.engine.messages import Finished, Progress, Request, Token, Usage

_STOP_TYPES = {"end": "eos", "stop": "word"}


class _Presentation(GenerationBody):
    return_tokens: bool = False
    response_fields: Annotated[list[str], Field(max_length=256)] = Field(default_factory=list)


class _CompletionBody(_Presentation, RawPromptBody):
    pass


class _InfillBody(_Presentation, Infill):
    pass


def completion(call: Call) -> GenerationResponse:
    body = _CompletionBody.parse(call.body)
    return _respond(call, body, body.prompts(call.service, call.sender))


def infill(call: Call) -> GenerationResponse:
    body = _InfillBody.parse(call.body)
    return _respond(call, body, [Prompt(body.tokens(call.service, body.limit or 0))])


def _respond(call: Call, body: _Presentation, prompts: list[Prompt]) -> GenerationResponse:
    requests = body.requests(call.service, prompts, call.tenant)
    dialect = _Native(call.service, body, requests)
    return GenerationResponse(call.service.engine, body, requests, dialect)


def summary(
    service: Service, request: Request, text: str, ending: Finished, *, stream: bool
) -> Json:
    """How a reply ended. Other dialects show this as `__verbose`."""
    reason, stop_text, usage = ending
    stop_type = _STOP_TYPES.get(reason, "limit")
    return {
        **_counts(usage),
        "content": text,
        "stop": True,
        "model": service.name,
        "prompt": service.model.tokenizer.decode(request.prompt, keep_prefix=True),
        "generation_settings": generation_settings(
            request, service.model.tokenizer.end_tokens, stream=stream
        ),
        "generated_text": text,
        "has_new_line": "\n" in text,
        "tokens_cached": usage.prompt_tokens + max(usage.reply_tokens - 1, 0),
        "truncated": reason == "context" or "context_shift" in usage.lossy,
        "stop_type": stop_type,
        "stopping_word": stop_text,
        **{f"stopped_{kind}": stop_type == kind for kind in ("eos", "word", "limit")},
        "timings": timings(usage),
    }


def _counts(usage: Usage) -> Json:
    return {
        "id_slot": usage.slot,
        "tokens_predicted": usage.reply_tokens,
        "tokens_evaluated": usage.prompt_tokens,
    }


class _Native(Dialect):
    def __init__(self, service: Service, body: _Presentation, requests: Sequence[Request]) -> None:
        self._service, self._body, self._requests = service, body, requests
        self._tokens: defaultdict[int, list[Token]] = defaultdict(list)
        self._results: dict[int, Json] = {}

    def chunks(self, index: int, update: Update) -> Iterator[Json]:
        unfinished = {"stop": False, "multimodal": False}
        match update:
            case Progress(total, cached, _, _, slot):
                counts = _counts(Usage(total, cached, 0, 0, 0, slot))
                yield self._content(index, []) | counts | unfinished | progress(update)
            case Token():
                self._tokens[index].append(update)
                if self._body.stream:
                    timed = (
                        {"timings": timings(update.usage)} if self._body.timings_per_token else {}
                    )
                    yield (
                        self._content(index, [update]) | _counts(update.usage) | unfinished | timed
                    )
            case Finished():
                self._results[index] = self._result(index, update)
                yield self._results[index]

    def whole(self) -> Any:
        results = [self._results[index] for index in range(len(self._requests))]
        return results if len(results) > 1 else results[0]

    def _content(self, index: int, tokens: list[Token]) -> Json:
        with_ids = self._body.stream or self._body.return_tokens
        part: Json = {
            "index": index,
            "content": "".join(token.text for token in tokens),
            "tokens": [token.id for token in tokens] if with_ids else [],
        }
        if tokens and self._requests[index].top_logprobs:
            part["completion_probabilities"] = probabilities(tokens, self._service.model.tokenizer)
        return part

    def _result(self, index: int, ending: Finished) -> Json:
        tokens, stream = self._tokens.pop(index, []), self._body.stream
        text = "".join(token.text for token in tokens)
        result = summary(self._service, self._requests[index], text, ending, stream=stream)
        result |= self._content(index, [] if stream else tokens)
        return (
            _selected(result, self._body.response_fields) if self._body.response_fields else result
        )


def _selected(result: Json, paths: list[str]) -> Json:
    found = {}
    for path in paths:
        value: Any = result
        for key in path.split("/"):
            if not isinstance(value, dict) or key not in value:
                break
            value = value[key]
        else:
            found[path] = value
    return found
