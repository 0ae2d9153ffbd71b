"""The engine's thread, and the mailbox through which every other thread reaches it."""

import os
import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from stretto.backends.ops import Floats
from stretto.core.errors import (
    ContextExceededError,
    RequestError,
    StrettoError,
    UnavailableError,
    UnsupportedError,
    as_failure,
)
from stretto.engine.chores import Chore
from stretto.engine.embedding import Embedding
from stretto.engine.feed import Feed
from stretto.engine.generation import Generation
from stretto.engine.listening import PATIENCE
from stretto.engine.loop import Job, StepLoop
from stretto.engine.lossy.compression import Compressor
from stretto.engine.messages import (
    EmbeddingRequest,
    EmbeddingSink,
    Failed,
    Request,
    Sink,
)
from stretto.engine.model import Model
from stretto.engine.slots import Slots
from stretto.engine.tiers import Tiers
from stretto.engine.whisper import ONLY_TRANSCRIBES, check_window
from stretto.sampling.sampler import banned_tokens

T = TypeVar("T")

_CLOSED = "the model has been closed"


class Ticket(NamedTuple):
    """A request that has been started. Any thread may use it."""

    cancel: Callable[[], None]
    end_reasoning: Callable[[], object]


class Intake(NamedTuple):
    """A request that needs sound for each of its positions. Any thread may use it."""

    cancel: Callable[[], None]
    add: Callable[[Floats], None]  # by position, frame and band


class Engine:
    def __init__(self, model: Model) -> None:
        self._mailbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._model, self._tiers = model, Tiers(model, partial(self._mailbox.put, lambda: None))
        self._loop = StepLoop(model, self._tiers)
        self.status, self._scheduler = self._loop.status, self._loop.scheduler
        self.slots = Slots(model, self._tiers, self._loop, self._post)
        scorer, compresses = self._loop.scorer, model.settings.prefill_compression != "off"
        self.compressor = Compressor(model, scorer) if scorer and compresses else None
        self._compressing: set[Chore] = set()
        self._closing = threading.Lock()  # so that no request slips in behind the last message
        self._open, self._process = True, os.getpid()
        self._thread = threading.Thread(target=self._serve, name="stretto-engine", daemon=True)
        self._thread.start()

    @property
    def is_open(self) -> bool:
        return self._open

    @property
    def load(self) -> tuple[int, int]:
        """How many sequences are running, and how many waiting."""
        return len(self._scheduler.running), len(self._scheduler.waiting) + len(self._compressing)

    @property
    def pages_in_use(self) -> int:
        return self._tiers.pool.pages.size - self._tiers.pool.pages.free

    @property
    def pages_held(self) -> int:
        """Those that are neither free nor evictable; none while nothing runs."""
        return self._tiers.pool.pages.size - self._tiers.pool.available

    @property
    def preemptions(self) -> int:
        """How often a sequence has had to give up its pages for an older one."""
        return self._scheduler.preemptions

    def queued_pixel_bytes(self) -> int:
        """Of the sequences that are waiting."""
        return sum(each.media.size for each in self._scheduler.waiting.copy() if each.media)

    def check(self, request: Request) -> None:
        if not self._model.layout.causal:
            raise UnsupportedError("this model writes no text; use it to embed or to rerank")
        if self._model.wiring.listener:
            raise UnsupportedError(ONLY_TRANSCRIBES)
        if encoder := self._model.wiring.encoder:
            check_window(request.media, encoder.positions)
        if not request.prompt:
            raise RequestError("prompt", "it is empty")
        if len(request.prompt) > self._model.longest_prompt:
            raise ContextExceededError(len(request.prompt), self._model.longest_read + 1)
        self._model.check_tokens("prompt", request.prompt)
        try:
            self._model.check_media(request.media, len(request.prompt))
        except ValueError as error:
            raise RequestError("prompt", str(error)) from None
        self._model.check_tokens("logit_bias", request.sampling.logit_bias)
        tokenizer = self._model.tokenizer
        if len(banned_tokens(request.sampling, tokenizer.end_tokens)) == len(tokenizer):
            raise RequestError("logit_bias", "it bans every token")

    def check_fit(self, request: Request) -> None:
        """Once it is known what compression will leave of the prompt."""
        length, room = request.most_read, self._model.longest_read
        if length > room:
            remedy = "raise -c" + ", or lower --prefill-keep-ratio" * (length < len(request.prompt))
            raise ContextExceededError(length, room + 1, remedy=remedy)

    def check_embedding(self, request: EmbeddingRequest, field: str = "input") -> None:
        if self._model.wiring.encoder or self._model.wiring.listener:
            raise UnsupportedError(ONLY_TRANSCRIBES)
        if not request.prompt:
            raise RequestError(field, "it is empty")
        if len(request.prompt) > self._model.context:
            remedy = "set truncate_prompt_tokens"
            raise ContextExceededError(len(request.prompt), self._model.context, field, remedy)
        self._model.check_tokens(field, request.prompt)

    def submit(self, request: Request, sink: Sink, turn: int = 0) -> Ticket:
        """The sink is called on the engine's thread, so it must neither block nor raise.

        `turn` counts the requests of one call, which queue in turn with those of other calls.
        """
        self.check(request)
        self.check_fit(request)
        if self.compressor and (plan := request.compression) and not request.scores_prompt:
            if plan.chunks:
                return self._compress_first(self.compressor, request, sink, turn)
            request = self.compressor.without(request, plan.dropped)
        return self._generate(request, sink, turn)

    def listen(self, request: Request, sink: Sink) -> Intake:
        """Like `submit`, for a model with a listener. It may end early, to make room for others."""
        assert self._model.wiring.listener
        # Its tokens alone do not determine its state, so it must stay out of the cache.
        generation = Generation(replace(request, cache_prompt=False), sink, self._model)
        feed = generation.sequence.feed = Feed(self._model.wiring.listener.inputs)
        supply = partial(self._loop.supply, feed)
        return Intake(
            self._start(generation), lambda frames: self._mailbox.put(partial(supply, frames))
        )

    def embed(
        self, request: EmbeddingRequest, sink: EmbeddingSink, turn: int = 0
    ) -> Callable[[], None]:
        """Like `submit`. The sink is called once, unless the function returned cancels it."""
        self.check_embedding(request)
        return self._start(Embedding(request, sink, self._model, turn))

    def between_steps(self, work: Callable[[], T]) -> Future[T]:
        """For short work that needs the back end, which only the engine's thread may use."""
        done: Future[T] = Future()

        def carry_out() -> None:
            try:
                done.set_result(work())
            except Exception as error:
                done.set_exception(error)

        self._send(carry_out, done.set_exception)
        return done

    def expect_close(self) -> None:
        """From now on the cache is saved at once, even if that slows the steps."""
        self._tiers.is_hurried = True

    def close(self) -> None:
        """End all requests with an error, once the current step is over; then save the cache."""
        self._refuse_more()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _generate(self, request: Request, sink: Sink, turn: int) -> Ticket:
        generation = Generation(request, sink, self._model, turn)
        if request.cache_prompt:
            self._tiers.look_up(generation.sequence)
        return Ticket(self._start(generation), generation.end_reasoning)

    def _compress_first(
        self, compressor: Compressor, request: Request, sink: Sink, turn: int
    ) -> Ticket:
        tickets: list[Ticket] = []

        def compress(request: Request) -> Chore:
            self._compressing.add(chore)
            try:
                tickets.append(
                    self._generate((yield from compressor.carry_out(request)), sink, turn)
                )
            finally:
                self._compressing.discard(chore)

        def fail(error: Exception) -> None:
            sink(Failed(as_failure(error)))

        def cancel() -> None:
            self._loop.chores.drop(chore)
            for ticket in tickets:
                ticket.cancel()

        chore = compress(request)
        self._send(partial(self._loop.chores.add, chore, fail), fail)
        return Ticket(
            partial(self._mailbox.put, cancel), lambda: any(t.end_reasoning() for t in tickets)
        )

    def _start(self, job: Job) -> Callable[[], None]:
        self._send(partial(self._loop.add, job), lambda error: job.sink(Failed(error)))
        # Whoever can cancel a job that has ended should not keep its images in memory.
        return partial(self._mailbox.put, partial(self._cancel, weakref.ref(job)))

    def _send(self, action: Callable[[], None], refuse: Callable[[StrettoError], None]) -> None:
        if os.getpid() != self._process:
            raise UnavailableError(
                "a model's threads do not survive a fork; load it in this process"
            )
        with self._closing:
            if self._open:
                self._mailbox.put(action)
            else:
                refuse(UnavailableError(_CLOSED))

    def _cancel(self, reference: Callable[[], Job | None]) -> None:
        if job := reference():
            self._loop.cancel(job)

    def _post(self, action: Callable[[], None], done: Future[int]) -> None:
        self._send(action, done.set_exception)

    def _refuse_more(self) -> None:
        with self._closing:
            self._open = False
            self._mailbox.put(None)

    def _serve(self) -> None:
        try:
            while self._read_mail():
                self._loop.step()
        except BaseException:
            self._refuse_more()
            self._read_mail()
            raise
        finally:
            self._loop.abort(UnavailableError(_CLOSED))
            self._tiers.close()
            if self._model.experts:
                self._model.experts.save(at_once=True)

    def _read_mail(self) -> bool:
        """Blocks while there is nothing to do. False once the engine is closed."""
        while not (self._loop.busy and self._mailbox.empty()):
            if self._mailbox.empty():
                self._tiers.settle(busy=False)
                if self._model.experts:
                    self._model.experts.save()
            try:  # at rest, sequences wait only if those that run have no sound
                message = self._mailbox.get(timeout=PATIENCE if self._scheduler.waiting else None)
            except queue.Empty:
                return True
            if message is None:
                return False
            message()
        return True
