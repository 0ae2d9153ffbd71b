"""The Python library."""

import itertools
import numbers
import os
import secrets
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from stretto.chat.conversation import Conversation
from stretto.chat.embeddings import EmbeddingOptions, Ranking, embed_and_wait
from stretto.chat.media_reader import Sender
from stretto.chat.options import Options
from stretto.chat.parts import Answer, Arguments, Call, Part, Thought
from stretto.chat.projectors import usable_projector
from stretto.chat.replies.parser import ReplyParser
from stretto.chat.service import Service
from stretto.core.draft_syntax import draft_settings, read_types
from stretto.core.drafting import DraftSettings
from stretto.core.errors import RequestError, StrettoError, UnavailableError, UnsupportedError
from stretto.core.fields import Fields
from stretto.core.settings import EngineSettings, Scaled
from stretto.engine.mailbox import CLOSED
from stretto.engine.messages import Event, Failed, Finished, Request, Token
from stretto.weights.locate import locate
from stretto.weights.locate_projector import named_projector, projector_of

Messages = Sequence[Mapping[str, Any]]
File = str | os.PathLike[str]
ScaledFiles = File | Iterable[File | tuple[File, float]]
_Parsed = TypeVar("_Parsed", bound=Fields)


class _Inbox:
    """A reply's events. The engine refers to this, so that it does not keep the reply alive."""

    def __init__(self) -> None:
        self.tokens: list[Token] = []
        self.ending: Finished | Failed | None = None
        self._changed = threading.Condition()

    def put(self, event: Event) -> None:
        with self._changed:
            if self.ending is None:
                if isinstance(event, Token):
                    self.tokens.append(event)
                elif isinstance(event, Finished | Failed):
                    self.ending = event
                self._changed.notify_all()

    def await_token(self, index: int) -> bool:
        """False if the reply ends before that token."""
        with self._changed:
            self._changed.wait_for(lambda: index < len(self.tokens) or self.ending)
            return index < len(self.tokens)


class _Transcript:
    """A reply's parts. Its readers parse them, so that the engine's thread does not have to."""

    def __init__(self, inbox: _Inbox, parser: ReplyParser | None) -> None:
        self._inbox, self._parser = inbox, parser
        self._parts: list[list[Part]] = []  # of each token, and then of the ending
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[Part]:
        for index in itertools.count():
            has_token = self._inbox.await_token(index)
            with self._lock:
                if index == len(self._parts):
                    self._parts.append(self._of_token(index) if has_token else self._of_ending())
            yield from self._parts[index]
            if not has_token:
                return

    def _of_token(self, index: int) -> list[Part]:
        if not (text := self._inbox.tokens[index].text):
            return []
        return self._parser.feed(text) if self._parser else [Answer(text)]

    def _of_ending(self) -> list[Part]:
        ending = self._inbox.ending
        is_complete = isinstance(ending, Finished) and ending.finish_reason == "stop"
        return self._parser.finish(is_complete) if self._parser else []


class Reply:
    """A reply that is being written. Iterate over it to stream; its properties wait for the end.

    Replies are made by `LLM`. One that nobody refers to any more is cancelled.
    """

    def __init__(
        self, llm: "OpenModel", request: Request, parser: ReplyParser | None = None
    ) -> None:
        self._llm: OpenModel | None = llm  # keeps the model open until the reply has been read
        self._inbox = _Inbox()
        self._transcript = _Transcript(self._inbox, parser)
        self._id = secrets.token_hex(14)
        ticket = llm._open().engine.submit(request, self._inbox.put)
        self._cancel = weakref.finalize(self, ticket.cancel)

    def __iter__(self) -> Iterator[str]:
        """The pieces of the answer, from its beginning, as they are written."""
        yield from (part.text for part in self._transcript if isinstance(part, Answer))
        self._wait()

    def __str__(self) -> str:
        return self.text

    def cancel(self) -> None:
        """Stop writing. Waiting for an unfinished reply then raises `StrettoError`."""
        self._cancel()
        self._inbox.put(Failed(StrettoError("the reply was cancelled")))

    @property
    def text(self) -> str:
        return "".join(self)

    @property
    def reasoning(self) -> str:
        self._wait()
        return "".join(part.text for part in self._transcript if isinstance(part, Thought))

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        """In OpenAI's form, so that they can go back into the conversation."""
        self._wait()
        calls: list[tuple[str, list[str]]] = []
        for part in self._transcript:
            if isinstance(part, Call):
                calls.append((part.name, []))
            elif isinstance(part, Arguments):
                calls[-1][1].append(part.text)
        return [
            {
                "id": f"call_{self._id}{index:04}",
                "type": "function",
                "function": {"name": name, "arguments": "".join(pieces)},
            }
            for index, (name, pieces) in enumerate(calls)
        ]

    @property
    def tokens(self) -> list[int]:
        self._wait()
        return [token.id for token in self._inbox.tokens]

    @property
    def logprobs(self) -> list[float]:
        """Of each token, before any sampler."""
        self._wait()
        return [token.logprob for token in self._inbox.tokens if token.logprob is not None]

    @property
    def finish_reason(self) -> Literal["stop", "length", "tool_calls"]:
        reason = self._wait().finish_reason
        return "tool_calls" if reason == "stop" and self.tool_calls else reason

    @property
    def prompt_tokens(self) -> int:
        return self._wait().usage.prompt_tokens

    @property
    def cached_tokens(self) -> int:
        """How many of the prompt's tokens did not have to be read."""
        return self._wait().usage.cached_tokens

    @property
    def lossy(self) -> tuple[str, ...]:
        """The modes that may have changed the reply, such as `context_paging`."""
        return self._wait().usage.lossy

    def _wait(self) -> Finished:
        while self._inbox.await_token(len(self._inbox.tokens)):
            pass
        self._llm = None
        self._cancel.detach()
        if isinstance(ending := self._inbox.ending, Failed):
            raise ending.error
        assert ending
        return ending


class _LibraryOptions(Options):
    @property
    def alternatives(self) -> int:
        """Every reply has its own log-probabilities, and none has alternatives."""
        return 0


class _ChatOptions(_LibraryOptions, Conversation):
    pass


class OpenModel:
    """The library's methods, over a service that it takes charge of."""

    def __init__(self, service: Service) -> None:
        self._service: Service | None = service
        self._close = weakref.finalize(self, service.close)

    @overload
    def chat(self, messages: str | Messages, **options: Any) -> Reply: ...
    @overload
    def chat(self, messages: Sequence[str | Messages], **options: Any) -> list[Reply]: ...
    def chat(self, messages: Any, **options: Any) -> Reply | list[Reply]:
        """Answer a conversation or one user message; or a list of those, with a list."""
        conversations = messages if _is_batch(messages) else [messages]
        # Each starts before the next is read, or all their images would be in memory at once.
        replies = [Reply(self, *self._chat_request(each, options)) for each in conversations]
        return replies if _is_batch(messages) else replies[0]

    @overload
    def complete(self, prompt: str | Sequence[int], **options: Any) -> Reply: ...
    @overload
    def complete(self, prompt: Sequence[str | Sequence[int]], **options: Any) -> list[Reply]: ...
    def complete(self, prompt: Any, **options: Any) -> Reply | list[Reply]:
        """Continue a text or token ids, with no chat template; or a list of those, with a list."""
        if _is_batch(prompt):
            return self._replies([self._raw_tokens(each) for each in prompt], options)
        return self._replies([self._raw_tokens(prompt)], options)[0]

    def embed(self, texts: str | Iterable[str], **options: Any) -> NDArray[np.float32]:
        """A text's unit vector; or for several texts, a row for each."""
        service, parsed = self._open(), _parsed(EmbeddingOptions, options)
        if (pooling := service.model.pooling) in ("none", "rank"):
            raise UnsupportedError(f"pooling is {pooling}; load the model with mean, cls or last")
        requests = parsed.requests(service, [texts] if isinstance(texts, str) else list(texts))
        width = parsed.dimensions or service.model.wiring.head.width
        vectors = np.empty((len(requests), width), np.float32)
        for index, rows in enumerate(embed_and_wait(service.engine, requests)):
            vectors[index] = parsed.finish(rows, pooling)
        return vectors.ravel() if isinstance(texts, str) else vectors

    def rerank(self, query: str, documents: Iterable[str], **options: Any) -> list[float]:
        """Each document's score, in the order given. Higher is more relevant."""
        service, listed = self._open(), documents if isinstance(documents, str) else list(documents)
        ranking = _parsed(Ranking, {**options, "query": query, "documents": listed})
        results = embed_and_wait(service.engine, ranking.requests(service))
        return [float(rows[0, 0]) for rows in results]

    def close(self) -> None:
        """Stop unfinished replies, write the cache to disk, and free the model."""
        self._close()
        self._service = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self) -> Service:
        if self._service is None:
            raise UnavailableError(CLOSED)
        return self._service

    def _chat_request(self, messages: Any, given: dict[str, Any]) -> tuple[Request, ReplyParser]:
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        service, options = self._open(), _parsed(_ChatOptions, given | {"messages": messages})
        turn = service.chat.turn(options, Sender(is_local=True))
        request = service.request(
            turn.tokens,
            options,
            media=turn.media,
            grammar=turn.grammar,
            reasoning=turn.reasoning,
            preserved=turn.preserved,
        )
        return request, turn.parser()

    def _raw_tokens(self, prompt: Any) -> list[int]:
        if isinstance(prompt, Iterable) and not isinstance(prompt, str | bytes):
            prompt = [int(part) if isinstance(part, numbers.Integral) else part for part in prompt]
        return self._open().prompts.from_raw(prompt)

    def _replies(self, prompts: list[list[int]], given: dict[str, Any]) -> list[Reply]:
        options = _parsed(_LibraryOptions, given)
        requests = [self._open().request(prompt, options) for prompt in prompts]
        return [Reply(self, request) for request in requests]


class LLM(OpenModel):
    """A model in this process. Any thread may use it.

    `model` is a GGUF file, a checkpoint's folder or `OWNER/REPOSITORY[:QUANT]`. `chat` and
    `complete` return at once, so replies that are asked for together are written as one batch.

    `mmproj` is the projector for images, video and audio. By default it is the one that a
    repository or a folder comes with, and False loads none.
    """

    def __init__(
        self,
        model: File,
        *,
        context: int = EngineSettings.context,
        parallel: int = EngineSettings.parallel,
        threads: int = EngineSettings.threads,
        batch: int = EngineSettings.batch,
        cache_type_k: str = EngineSettings.cache_type_k,
        cache_type_v: str = EngineSettings.cache_type_v,
        cache_ram: int = EngineSettings.cache_ram,
        cache_dir: File = EngineSettings.cache_dir,
        cache_disk: int = EngineSettings.cache_disk,
        context_shift: bool = EngineSettings.context_shift,
        pooling: str = EngineSettings.pooling,
        lora: ScaledFiles = (),
        control_vectors: ScaledFiles = (),
        control_vector_layers: tuple[int, int] | None = None,
        spec_type: str = "auto",
        draft_model: File = "",
        mmproj: File | bool = True,
        kvflash: int = EngineSettings.kvflash,
        kvflash_policy: str = EngineSettings.kvflash_policy,
        prefill_compression: str = EngineSettings.prefill_compression,
        prefill_threshold: int = EngineSettings.prefill_threshold,
        prefill_keep_ratio: float = EngineSettings.prefill_keep_ratio,
        prefill_drafter: File = EngineSettings.prefill_drafter,
    ) -> None:
        settings = EngineSettings(
            context=context,
            parallel=parallel,
            threads=threads,
            batch=batch,
            cache_type_k=cache_type_k,
            cache_type_v=cache_type_v,
            cache_ram=cache_ram,
            cache_dir=os.fspath(cache_dir),
            cache_disk=cache_disk,
            context_shift=context_shift,
            pooling=pooling,
            lora=_scaled(lora),
            control_vectors=_scaled(control_vectors),
            control_vector_layers=control_vector_layers,
            draft=_drafting(spec_type, draft_model),
            kvflash=kvflash,
            kvflash_policy=kvflash_policy,
            prefill_compression=prefill_compression,
            prefill_threshold=prefill_threshold,
            prefill_keep_ratio=prefill_keep_ratio,
            prefill_drafter=os.fspath(prefill_drafter),
        )
        path, projector = locate(name := os.fspath(model)), ""
        if mmproj is True:
            projector = usable_projector(lambda: projector_of(name, path), path, settings)
        elif mmproj:
            projector = str(named_projector(os.fspath(mmproj)))
        super().__init__(Service.load(path, replace(settings, projector=projector)))


def _parsed(kind: type[_Parsed], given: dict[str, Any]) -> _Parsed:
    names = sorted(kind.model_fields.keys() - {"n_probs"})
    if unknown := given.keys() - names:
        raise RequestError(min(unknown), f"no such option; use: {', '.join(names)}")
    return kind.parse(given)


def _drafting(spec_type: str, model: File) -> DraftSettings:
    if not isinstance(spec_type, str):
        raise StrettoError(f"spec_type must be text, such as 'auto' or 'none', not {spec_type!r}")
    try:
        return draft_settings(read_types(spec_type), os.fspath(model or ""))
    except ValueError as error:
        raise StrettoError(f"spec_type: {error}") from None


def _scaled(files: ScaledFiles) -> tuple[Scaled, ...]:
    if isinstance(files, str | os.PathLike):
        files = [files]
    given = files.items() if isinstance(files, Mapping) else files
    pairs = (each if isinstance(each, tuple) else (each, 1.0) for each in given)
    return tuple((os.fspath(path), scale) for path, scale in pairs)


def _is_batch(given: Any) -> bool:
    """A list with neither a message nor a token id at its top level."""
    single = (Mapping, numbers.Number)
    return isinstance(given, list | tuple) and not any(isinstance(item, single) for item in given)
