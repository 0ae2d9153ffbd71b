"""The engine's thread, and all that other threads may ask of it."""

import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from stretto.backends.ops import Floats
from stretto.core.errors import UnavailableError, as_failure
from stretto.engine import checks
from stretto.engine.chores import Chore
from stretto.engine.embedding import Embedding
from stretto.engine.feed import Feed
from stretto.engine.generation import Generation
from stretto.engine.listening import PATIENCE
from stretto.engine.loop import Job, StepLoop
from stretto.engine.lossy.compression import Compressor
from stretto.engine.mailbox import CLOSED, Mailbox
from stretto.engine.messages import EmbeddingRequest, EmbeddingSink, Failed, Request, Sink
from stretto.engine.model import Model
from stretto.engine.slots import Slots
from stretto.engine.tiers import Tiers

T = TypeVar("T")


class Ticket(NamedTuple):
    """A request that has been started. Any thread may use it."""

    cancel: Callable[[], None]
    end_reasoning: Callable[[], object]


class Intake(NamedTuple):
    """A request that needs sound for each of its positions. Any thread may use it."""

    cancel: Callable[[], None]
    add: Callable[[Floats], None]  # by position, frame and band


class Engine:
    """Any thread may call it. Nothing in it refers back to it, so dropping it frees the model."""

    def __init__(self, model: Model) -> None:
        self._model, self._mailbox = model, Mailbox()
        self._tiers = Tiers(model, self._mailbox.wake)
        self._loop = StepLoop(model, self._tiers)
        self.status, self._scheduler = self._loop.status, self._loop.scheduler
        self.slots = Slots(model, self._tiers, self._loop, self._mailbox)
        scorer, compresses = self._loop.scorer, model.settings.prefill_compression != "off"
        self.compressor = Compressor(model, scorer) if scorer and compresses else None
        self._compressing = 0  # requests that the scheduler has yet to get
        self._thread = threading.Thread(target=self._serve, name="stretto-engine", daemon=True)
        self._thread.start()

    @property
    def is_open(self) -> bool:
        return self._mailbox.is_open

    @property
    def load(self) -> tuple[int, int]:
        """How many sequences are running, and how many waiting."""
        return len(self._scheduler.running), len(self._scheduler.waiting) + self._compressing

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
        """The memory that the media of waiting sequences hold."""
        return sum(each.media.size for each in self._scheduler.waiting.copy() if each.media)

    def check(self, request: Request) -> None:
        checks.check_request(self._model, request)

    def check_fit(self, request: Request) -> None:
        """Once it is known what compression will leave of the prompt."""
        checks.check_fit(self._model, request)

    def check_embedding(self, request: EmbeddingRequest, field: str = "input") -> None:
        checks.check_embedding(self._model, request, field)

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

        self._mailbox.send(carry_out, done.set_exception)
        return done

    def expect_close(self) -> None:
        """From now on the cache is saved at once, even if that slows the steps."""
        self._tiers.is_hurried = True

    def close(self) -> None:
        """Ends all requests with an error once the current step is over, and saves the cache."""
        self._mailbox.close()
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
        tickets: list[Ticket] = []  # the generation's, once that has started

        def compress(request: Request) -> Chore:
            self._compressing += 1
            try:
                compressed = yield from compressor.carry_out(request)
                tickets.append(self._generate(compressed, sink, turn))
            finally:
                self._compressing -= 1

        def fail(error: Exception) -> None:
            sink(Failed(as_failure(error)))

        def cancel() -> None:
            self._loop.chores.drop(chore)
            for ticket in tickets:
                ticket.cancel()

        def end_reasoning() -> bool:
            return any(ticket.end_reasoning() for ticket in tickets)

        chore = compress(request)
        self._mailbox.send(partial(self._loop.chores.add, chore, fail), fail)
        return Ticket(partial(self._mailbox.put, cancel), end_reasoning)

    def _start(self, job: Job) -> Callable[[], None]:
        """Returns the function that cancels it."""
        self._mailbox.send(partial(self._loop.add, job), lambda error: job.sink(Failed(error)))
        # Whoever can cancel a job that has ended should keep neither its images nor the model.
        cancel = partial(_cancel, weakref.ref(self._loop), weakref.ref(job))
        return partial(self._mailbox.put, cancel)

    def _serve(self) -> None:
        try:
            while self._read_mail():
                self._loop.step()
        except BaseException:  # whoever has sent something must still get an answer
            self._mailbox.close()
            self._read_mail()
            raise
        finally:
            self._loop.abort(UnavailableError(CLOSED))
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
                action = self._mailbox.get(timeout=PATIENCE if self._scheduler.waiting else None)
            except queue.Empty:
                return True
            if action is None:
                return False
            action()
        return True


def _cancel(weak_loop: weakref.ref[StepLoop], weak_job: weakref.ref[Job]) -> None:
    if (loop := weak_loop()) and (job := weak_job()):
        loop.remove(job)
