"""What completions and chat completions share."""

import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence

from stretto.api.bodies import GenerationBody
from stretto.api.errors import openai_error
from stretto.api.generation import Dialect, Frame, Update
from stretto.api.native import summary
from stretto.api.reports import progress, timings
from stretto.api.wire import Json, new_id
from stretto.chat.service import Service
from stretto.core.errors import StrettoError
from stretto.core.version import BUILD
from stretto.engine.messages import Finished, Progress, Request, Token


class Completion(Dialect):
    """The envelope, the usage and the end of a stream are the same on both routes."""

    whole_object: str
    chunk_object: str

    def __init__(self, service: Service, body: GenerationBody, requests: Sequence[Request]) -> None:
        self._service, self._body, self._requests = service, body, requests
        self._tokenizer, self.id = service.model.tokenizer, new_id("chatcmpl-")
        self._reports_logprobs = requests[0].top_logprobs is not None
        self._tokens: defaultdict[int, list[Token]] = defaultdict(list)
        self._endings: dict[int, Finished] = {}
        self._envelope = {
            "id": self.id,
            "object": self.chunk_object if body.stream else self.whole_object,
            "created": int(time.time()),
            "model": service.name,
            "system_fingerprint": BUILD,
        }

    @abstractmethod
    def _entries(self, index: int, update: Update) -> Iterator[Json]:
        """For `choices`, one to a chunk."""

    @abstractmethod
    def _whole_entry(self, index: int) -> Json: ...

    def collect(self, index: int, update: Update) -> None:
        self._keep(index, update)

    def chunks(self, index: int, update: Update) -> Iterator[Json]:
        self._keep(index, update)
        extra: Json = {}
        match update:
            case Progress():
                extra = progress(update)
            case Token():
                extra = {"timings": timings(update.usage)} if self._body.timings_per_token else {}
            case Finished():
                extra = {"timings": timings(update.usage), **self._verbose(index)}
        for entry in self._entries(index, update):
            yield self._chunk(index, entry) | extra

    def closing(self) -> Iterator[Frame]:
        if self._body.stream_options.include_usage:
            yield self._envelope | {"choices": [], **self._totals()}
        yield b"data: [DONE]\n\n"

    def failure(self, error: StrettoError) -> Frame:
        return openai_error(error)

    def whole(self) -> Json:
        entries = [_choice(at, self._whole_entry(at)) for at in range(len(self._requests))]
        return self._envelope | {"choices": entries, **self._totals(), **self._verbose(0)}

    def _keep(self, index: int, update: Update) -> None:
        if isinstance(update, Token):
            self._tokens[index].append(update)
        elif isinstance(update, Finished):
            self._endings[index] = update

    def _chunk(self, index: int, entry: Json) -> Json:
        return self._envelope | {"choices": [_choice(index, entry)]}

    def _text(self, index: int) -> str:
        return "".join(token.text for token in self._tokens[index])

    def _verbose(self, index: int) -> Json:
        if not (self._body.verbose or self._service.serving.verbose):
            return {}
        reply = self._requests[index], self._text(index), self._endings[index]
        return {"__verbose": summary(self._service, *reply, stream=self._body.stream)}

    def _totals(self) -> Json:
        usages = [self._endings[index].usage for index in range(len(self._requests))]
        prompts = usages[:: self._body.choices_per_prompt]  # a prompt counts once
        read, written = sum(u.prompt_tokens for u in prompts), sum(u.reply_tokens for u in usages)
        usage = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": sum(u.cached_tokens for u in prompts)},
        }
        return {"usage": usage, "timings": timings(usages[0])}


def _choice(index: int, entry: Json) -> Json:
    return {"index": index, "logprobs": None, "finish_reason": None} | entry
