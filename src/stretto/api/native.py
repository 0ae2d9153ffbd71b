"""llama-server's own generation route, /completion."""

from collections.abc import Iterator, Sequence
from typing import Any

from stretto.api.bodies import RawPromptBody
from stretto.api.generation import Choice, GenerationResponse
from stretto.api.reports import generation_settings, probabilities, timings
from stretto.api.wire import Json
from stretto.chat.service import Service
from stretto.engine.messages import Finished, Token, Usage

_STOP_TYPES = {"end": "eos", "stop": "word", "limit": "limit", "context": "limit"}


class _Body(RawPromptBody):
    return_tokens: bool = False


def completion(service: Service, given: Any, tenant: str) -> GenerationResponse:
    body = _Body.parse(given)
    requests = body.requests(service, body.prompts(service), tenant)
    return GenerationResponse(service.engine, body, requests, _Native(service, body))


class _Native:
    def __init__(self, service: Service, body: _Body) -> None:
        self._name, self._tokenizer, self._body = service.name, service.model.tokenizer, body

    def whole(self, choices: Sequence[Choice]) -> Any:
        results = [self._result(choice, choice.tokens) for choice in choices]
        return results if len(results) > 1 else results[0]

    def chunks(self, choice: Choice, event: Token | Finished) -> Iterator[Json]:
        if isinstance(event, Finished):
            yield self._result(choice, [])
        else:
            timed = {"timings": timings(event.usage)} if self._body.timings_per_token else {}
            yield self._progress(choice, [event], event.usage) | {"stop": False, **timed}

    def closing(self, choices: Sequence[Choice]) -> Iterator[Json]:
        return iter(())

    def _progress(self, choice: Choice, tokens: list[Token], usage: Usage) -> Json:
        with_ids = self._body.stream or self._body.return_tokens
        part: Json = {
            "index": choice.index,
            "content": "".join(token.text for token in tokens),
            "tokens": [token.id for token in tokens] if with_ids else [],
            "id_slot": usage.slot,
            "tokens_predicted": usage.reply_tokens,
            "tokens_evaluated": usage.prompt_tokens,
        }
        if tokens and self._body.n_probs:
            part["completion_probabilities"] = probabilities(tokens, self._tokenizer)
        return part

    def _result(self, choice: Choice, tokens: list[Token]) -> Json:
        reason, stop_text, usage = choice.finished
        stop_type, text = _STOP_TYPES[reason], choice.text
        return self._progress(choice, tokens, usage) | {
            "stop": True,
            "model": self._name,
            "prompt": self._tokenizer.decode(choice.request.prompt),
            "generation_settings": generation_settings(choice.request, stream=self._body.stream),
            "generated_text": text,
            "has_new_line": "\n" in text,
            "tokens_cached": usage.prompt_tokens + max(usage.reply_tokens - 1, 0),
            "truncated": reason == "context",
            "stop_type": stop_type,
            "stopping_word": stop_text,
            **{f"stopped_{kind}": stop_type == kind for kind in ("eos", "word", "limit")},
            "timings": timings(usage),
        }
