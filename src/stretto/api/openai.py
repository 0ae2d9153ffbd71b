"""OpenAI's completions and chat completions."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Annotated, Any

from pydantic import Field

from stretto.api.bodies import GenerationBody, RawPromptBody
from stretto.api.generation import Choice, GenerationResponse
from stretto.api.reports import probabilities, timings
from stretto.api.wire import Json
from stretto.chat.conversation import Conversation
from stretto.chat.options import MOST_LOGPROBS
from stretto.chat.service import Service
from stretto.core.errors import RequestError
from stretto.core.version import BUILD
from stretto.engine.messages import Finished, Token

Alternatives = Annotated[int, Field(ge=0, le=MOST_LOGPROBS)]


class _TextBody(RawPromptBody):
    logprobs: Alternatives | None = None

    @property
    def alternatives(self) -> int | None:
        return super().alternatives if self.logprobs is None else self.logprobs


class _ChatBody(GenerationBody, Conversation):
    logprobs: bool = False
    top_logprobs: Alternatives = 0

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs or self.n_probs if self.logprobs else super().alternatives


def completions(service: Service, given: Any, tenant: str) -> GenerationResponse:
    body = _TextBody.parse(given)
    requests = body.requests(service, body.prompts(service), tenant)
    return GenerationResponse(service.engine, body, requests, _Text(service, body))


def chat_completions(service: Service, given: Any, tenant: str) -> GenerationResponse:
    body = _ChatBody.parse(given)
    if body.top_logprobs and not body.logprobs:
        raise RequestError("top_logprobs", "it needs logprobs to be true")
    requests = body.requests(service, [service.prompts.from_conversation(body)], tenant)
    return GenerationResponse(service.engine, body, requests, _Chat(service, body))


class _Completion(ABC):
    """The envelope, the usage and the order of a stream are the same on both routes."""

    whole_object: str
    chunk_object: str

    def __init__(self, service: Service, body: GenerationBody) -> None:
        self._tokenizer, self._body = service.model.tokenizer, body
        self._reports_logprobs = body.alternatives is not None
        self._envelope = {
            "id": f"chatcmpl-{secrets.token_hex(16)}",
            "object": self.chunk_object if body.stream else self.whole_object,
            "created": int(time.time()),
            "model": service.name,
            "system_fingerprint": BUILD,
        }

    @abstractmethod
    def _content(self, text: str) -> Json: ...

    def _logprobs(self, choice: Choice, tokens: list[Token]) -> Json:
        return {"content": probabilities(tokens, self._tokenizer)}

    def whole(self, choices: Sequence[Choice]) -> Json:
        entries = [self._entry(choice, choice.tokens, choice.finished) for choice in choices]
        return self._envelope | {"choices": entries, **self._totals(choices)}

    def chunks(self, choice: Choice, event: Token | Finished) -> Iterator[Json]:
        ended = isinstance(event, Finished)
        timed = {"timings": timings(event.usage)} if ended or self._body.timings_per_token else {}
        if isinstance(event, Finished):
            yield self._envelope | {"choices": [self._entry(choice, [], event)], **timed}
        elif event.text or self._reports_logprobs:
            yield self._envelope | {"choices": [self._entry(choice, [event], None)], **timed}

    def closing(self, choices: Sequence[Choice]) -> Iterator[Json | str]:
        if self._body.stream_options.include_usage:
            yield self._envelope | {"choices": [], **self._totals(choices)}
        yield "[DONE]"

    def _entry(self, choice: Choice, tokens: list[Token], ending: Finished | None) -> Json:
        return {
            "index": choice.index,
            **self._content("".join(token.text for token in tokens)),
            "logprobs": self._logprobs(choice, tokens)
            if self._reports_logprobs and tokens
            else None,
            "finish_reason": ending.finish_reason if ending else None,
        }

    def _totals(self, choices: Sequence[Choice]) -> Json:
        usages = [choice.finished.usage for choice in choices]
        prompts = usages[:: self._body.choices_per_prompt]  # a prompt counts once
        read, written = sum(u.prompt_tokens for u in prompts), sum(u.reply_tokens for u in usages)
        usage = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": sum(u.cached_tokens for u in prompts)},
        }
        return {"usage": usage, "timings": timings(usages[0])}


class _Text(_Completion):
    whole_object = chunk_object = "text_completion"

    def __init__(self, service: Service, body: GenerationBody) -> None:
        super().__init__(service, body)
        self._characters: dict[int, int] = {}

    def _content(self, text: str) -> Json:
        return {"text": text}

    def _logprobs(self, choice: Choice, tokens: list[Token]) -> Json:
        """llama-server's `content`, beside OpenAI's four lists."""
        entries = probabilities(tokens, self._tokenizer)
        # By the tokens' own characters, since their text may be held back for a stop string.
        lengths = (sum(byte & 0xC0 != 0x80 for byte in entry["bytes"]) for entry in entries)
        offsets = list(accumulate(lengths, initial=self._characters.get(choice.index, 0)))
        self._characters[choice.index] = offsets.pop()
        return {
            "content": entries,
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [
                {other["token"]: other["logprob"] for other in reversed(entry["top_logprobs"])}
                for entry in entries
            ],
            "text_offset": offsets,
        }


class _Chat(_Completion):
    whole_object, chunk_object = "chat.completion", "chat.completion.chunk"

    def chunks(self, choice: Choice, event: Token | Finished) -> Iterator[Json]:
        if len(choice.tokens) == isinstance(event, Token):  # the choice's first event
            delta = {"delta": {"role": "assistant", "content": ""}}
            yield self._envelope | {"choices": [self._entry(choice, [], None) | delta]}
        yield from super().chunks(choice, event)

    def _content(self, text: str) -> Json:
        if self._body.stream:
            return {"delta": {"content": text} if text else {}}
        return {"message": {"role": "assistant", "content": text}}
