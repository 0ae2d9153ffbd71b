"""/v1/completions"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from stretto.api.bodies import GenerationBody, RawPromptBody
from stretto.api.call import Call
from stretto.api.conversing import Alternatives
from stretto.api.generation import GenerationResponse, Update
from stretto.api.openai.envelope import Completion
from stretto.api.reports import probabilities, probability
from stretto.api.wire import Json
from stretto.chat.infill import Infill
from stretto.chat.media_reader import Sender
from stretto.chat.prompts import Prompt
from stretto.chat.service import Service
from stretto.core.errors import RequestError
from stretto.core.fields import Text
from stretto.engine.messages import Finished, Progress, PromptScores, Request, Token


class _TextBody(RawPromptBody):
    logprobs: Alternatives | None = None
    suffix: Text = ""

    @property
    def alternatives(self) -> int | None:
        return super().alternatives if self.logprobs is None else self.logprobs

    def prompts(self, service: Service, sender: Sender) -> list[Prompt]:
        if not self.suffix:
            return super().prompts(service, sender)
        if not isinstance(self.prompt, str):
            raise RequestError("suffix", "it needs a prompt that is one text")
        infill = Infill(input_prefix=self.prompt, input_suffix=self.suffix)
        return [Prompt(infill.tokens(service, self.limit or 0))]


def create(call: Call) -> GenerationResponse:
    service, body = call.service, _TextBody.parse(call.body)
    requests = body.requests(service, body.prompts(service, call.sender), call.tenant)
    if body.echo and body.alternatives is not None:
        requests = [replace(request, scores_prompt=True) for request in requests]
    return GenerationResponse(service.engine, body, requests, _Text(service, body, requests))


class _Text(Completion):
    whole_object = chunk_object = "text_completion"

    def __init__(self, service: Service, body: GenerationBody, requests: Sequence[Request]) -> None:
        super().__init__(service, body, requests)
        self._characters: dict[int, int] = {}
        self._prompt_scores: dict[int, list[Json]] = {}

    def opening(self) -> Iterator[Json]:
        for index in range(len(self._requests)) if self._body.echo else ():
            yield self._chunk(index, {"text": self._echo(index)})

    def chunks(self, index: int, update: Update) -> Iterator[Json]:
        for chunk in super().chunks(index, update):
            is_last = isinstance(update, Finished) and len(self._endings) == len(self._requests)
            yield chunk | self._totals() if is_last else chunk

    def _keep(self, index: int, update: Update) -> None:
        super()._keep(index, update)
        if isinstance(update, PromptScores):
            scored = zip(self._requests[index].prompt, [(None, []), *update.scores], strict=True)
            self._prompt_scores[index] = [probability(self._tokenizer, t, *s) for t, s in scored]

    def _entries(self, index: int, update: Update) -> Iterator[Json]:
        match update:
            case Progress():
                yield {"text": ""}
            case PromptScores():
                yield {"text": "", "logprobs": self._logprobs(index, self._prompt_scores[index])}
            case Token() as token if self._reports_logprobs:
                entries = probabilities([token], self._tokenizer)
                yield {"text": token.text, "logprobs": self._logprobs(index, entries)}
            case Token() as token if token.text:
                yield {"text": token.text}
            case Finished() as ending:
                yield {"text": "", "finish_reason": ending.finish_reason}

    def _whole_entry(self, index: int) -> Json:
        entry: Json = {"text": self._echo(index) + self._text(index)}
        if self._reports_logprobs:
            written = probabilities(self._tokens[index], self._tokenizer)
            entry["logprobs"] = self._logprobs(index, self._prompt_scores.get(index, []) + written)
        return entry | {"finish_reason": self._endings[index].finish_reason}

    def _echo(self, index: int) -> str:
        if not self._body.echo:
            return ""
        prompt = self._requests[index].prompt
        return self._tokenizer.decode(prompt[prompt[:1] == self._tokenizer.with_bos([]) :])

    def _logprobs(self, index: int, entries: list[Json]) -> Json:
        """llama-server's `content`, beside OpenAI's four lists."""
        if any("logprob" not in entry for entry in entries):  # they are those after the chain
            return {"content": entries}
        # By the tokens' own characters, since their text may be held back for a stop string.
        lengths = (sum(byte & 0xC0 != 0x80 for byte in entry["bytes"]) for entry in entries)
        offsets = list(accumulate(lengths, initial=self._characters.get(index, 0)))
        self._characters[index] = offsets.pop()
        return {
            "content": entries,
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [
                None
                if entry["logprob"] is None
                else {other["token"]: other["logprob"] for other in reversed(entry["top_logprobs"])}
                for entry in entries
            ],
            "text_offset": offsets,
        }
