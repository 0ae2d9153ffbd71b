"""The Python library."""

import os
import queue
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self

from stretto.chat.conversation import Conversation
from stretto.chat.options import Options
from stretto.chat.service import Service
from stretto.core.errors import RequestError, StrettoError, UnavailableError
from stretto.core.settings import EngineSettings
from stretto.engine.messages import Event, Failed, Finished, Request, Token
from stretto.weights.locate import locate


class Reply:
    """A reply that is being written. Iterate over it to stream; its properties wait for the end.

    Replies are made by `LLM`. One that nobody refers to any more is cancelled.
    """

    def __init__(self, llm: "LLM", request: Request) -> None:
        self._llm: LLM | None = llm  # keeps the model open for as long as the reply is wanted
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._tokens: list[Token] = []
        self._ending: Finished | Failed | None = None
        self._cancel = weakref.finalize(self, llm._open().engine.submit(request, self._events.put))

    def __iter__(self) -> Iterator[str]:
        """The pieces of the text, from its beginning, as they are written."""
        index = 0
        while index < len(self._tokens) or self._receive():
            if text := self._tokens[index].text:
                yield text
            index += 1

    def __str__(self) -> str:
        return self.text

    def cancel(self) -> None:
        """Stop writing. Waiting for an unfinished reply then raises `StrettoError`."""
        self._cancel()
        self._events.put(Failed(StrettoError("the reply was cancelled")))

    @property
    def text(self) -> str:
        return "".join(self)

    @property
    def tokens(self) -> list[int]:
        self._wait()
        return [token.id for token in self._tokens]

    @property
    def logprobs(self) -> list[float]:
        """Of each token, before any sampler."""
        self._wait()
        return [token.logprob for token in self._tokens if token.logprob is not None]

    @property
    def finish_reason(self) -> Literal["stop", "length"]:
        return self._wait().finish_reason

    @property
    def prompt_tokens(self) -> int:
        return self._wait().usage.prompt_tokens

    @property
    def cached_tokens(self) -> int:
        """How many of the prompt's tokens did not have to be read."""
        return self._wait().usage.cached_tokens

    def _receive(self) -> bool:
        """Wait for one more token. False at the end."""
        if self._ending is None:
            if isinstance(event := self._events.get(), Token):
                self._tokens.append(event)
                return True
            self._ending, self._llm = event, None
            self._cancel.detach()
        if isinstance(self._ending, Failed):
            raise self._ending.error
        return False

    def _wait(self) -> Finished:
        while self._receive():
            pass
        assert isinstance(self._ending, Finished)
        return self._ending


class _LibraryOptions(Options):
    @property
    def alternatives(self) -> int:
        return 0


_OPTION_NAMES = sorted(Options.model_fields.keys() - {"n_probs"})


class LLM:
    """A model in this process. Any thread may use it.

    `model` is a GGUF file, a checkpoint's folder or `OWNER/REPOSITORY[:QUANT]`. `chat` and
    `complete` return at once, so replies that are asked for together are written as one batch.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        context: int = EngineSettings.context,
        parallel: int = EngineSettings.parallel,
        threads: int = EngineSettings.threads,
        batch: int = EngineSettings.batch,
        cache_type_k: str = EngineSettings.cache_type_k,
        cache_type_v: str = EngineSettings.cache_type_v,
        cache_ram: int = EngineSettings.cache_ram,
    ) -> None:
        settings = EngineSettings(
            context, parallel, threads, batch, cache_type_k, cache_type_v, cache_ram
        )
        service = Service.load(locate(os.fspath(model)), settings)
        self._service: Service | None = service
        self._close = weakref.finalize(self, service.close)

    def chat(self, messages: str | Sequence[Mapping[str, Any]], **options: Any) -> Reply:
        """Answer a conversation, or one user message. Options are named as on the routes."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        conversation = Conversation.parse({"messages": messages})
        return self._reply(self._open().prompts.from_conversation(conversation), options)

    def complete(self, prompt: str | Sequence[int], **options: Any) -> Reply:
        """Continue a text, or token ids, with no chat template."""
        raw = (
            list(prompt) if isinstance(prompt, Sequence) and not isinstance(prompt, str) else prompt
        )
        return self._reply(self._open().prompts.from_raw(raw), options)

    def close(self) -> None:
        """Stop unfinished replies and free the model."""
        self._close()
        self._service = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self) -> Service:
        if self._service is None:
            raise UnavailableError("the model has been closed")
        return self._service

    def _reply(self, prompt: list[int], options: dict[str, Any]) -> Reply:
        if unknown := options.keys() - _OPTION_NAMES:
            raise RequestError(min(unknown), f"no such option; use: {', '.join(_OPTION_NAMES)}")
        return Reply(self, self._open().request(prompt, _LibraryOptions.parse(options)))
