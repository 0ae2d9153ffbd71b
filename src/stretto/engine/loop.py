"""The one step loop: schedule, run, commit. Only the engine's thread touches it."""

import time
from collections.abc import Callable, Iterable
from functools import partial

from stretto.backends.ops import Floats
from stretto.core.batch import Batch, Candidates, Copies, Span
from stretto.core.errors import StrettoError, as_failure
from stretto.engine.chores import Chores
from stretto.engine.embedding import Embedding
from stretto.engine.encodings import Encodings
from stretto.engine.errand import Errand
from stretto.engine.feed import Feed
from stretto.engine.generation import Generation
from stretto.engine.listening import Listening
from stretto.engine.lossy.pager import Pager
from stretto.engine.lossy.scorer import Scorer
from stretto.engine.lossy.view import View
from stretto.engine.messages import Failed, Finished
from stretto.engine.model import Model
from stretto.engine.reading import Reading
from stretto.engine.scheduler import Scheduler, Work
from stretto.engine.sequence import Sequence
from stretto.engine.speculation import Speculation, verify
from stretto.engine.status import Status
from stretto.engine.tiers import Tiers

Job = Generation | Embedding | Errand

_TRANSFER_SECONDS = 0.025  # of a file's pieces between two steps


class StepLoop:
    def __init__(self, model: Model, tiers: Tiers) -> None:
        self._backend, self._tiers = model.backend, tiers
        self.status = Status(model.tokenizer, model.settings.parallel)
        self.scheduler = Scheduler(
            tiers.pool,
            model.settings.parallel,
            model.settings.batch,
            causal=model.layout.causal,
            grouping=model.grouping,
        )
        self._speculation = Speculation(model, self.scheduler)
        self._encodings = model.encoder and Encodings(
            model.encoder, model.settings, self.status.totals
        )
        self._listening = model.wiring.listener and Listening(
            model.wiring.listener, self.scheduler, self._interrupt, self._fail_sequence
        )
        self._awaits_sound = False  # no step can do anything until a message comes
        self.chores, self._paging = Chores(), model.paging
        self.scorer = Scorer(model.scorer, model.tokenizer) if model.scorer else None
        self._pager = model.paging and Pager(model, tiers.pool, self.chores, self.scorer)
        self._jobs: dict[Sequence, Job] = {}
        self._readings: dict[Sequence, Reading] = {}
        self._after: dict[Sequence, list[Callable[[], None]]] = {}

    @property
    def busy(self) -> bool:
        return bool((self._jobs and not self._awaits_sound) or self.chores)

    def add(self, job: Job) -> None:
        self._jobs[sequence := job.sequence], self._awaits_sound = job, False
        if isinstance(job, Generation):
            sequence.preferred_slots = self.status.slots_for(job.request.tenant, sequence.tokens)
            if job.request.reports_progress or job.request.scores_prompt:
                self._readings[sequence] = Reading(job)
        elif isinstance(job, Errand) and self._paging:
            sequence.view = View(self._paging, len(sequence.tokens))
        self.scheduler.add(sequence)

    def supply(self, feed: Feed, frames: Floats) -> None:
        feed.add(frames)
        self._awaits_sound = False

    def when_idle(self, slot: int, action: Callable[[], None]) -> None:
        """As soon as the first request that has that slot, or waits for it, has ended."""
        if holder := next((each for each in self._jobs if each.slot == slot), None):
            self._after.setdefault(holder, []).append(action)
        else:
            action()

    def cancel(self, job: Job) -> None:
        if not self._jobs.pop(sequence := job.sequence, None):
            return
        lease, self._awaits_sound = sequence.lease, False
        if isinstance(job, Generation):
            self._readings.pop(sequence, None)
            self.status.end(job)
            self._speculation.governor.finish(job.writer)
        self.scheduler.remove(sequence)
        if isinstance(job, Generation) and not job.request.cache_prompt:
            if sequence.tenant:
                self._tiers.pool.erase_tenant(sequence.tenant)
        elif lease and not isinstance(job, Embedding):  # those are many, and seldom come again
            self._tiers.keep(sequence, lease)
        for action in self._after.pop(sequence, ()):
            action()

    def step(self) -> None:
        start = time.perf_counter()
        work, copies, window_copies, admitted, moves = self.scheduler.schedule()
        self._tiers.settle(busy=True)
        for sequence in admitted:
            if isinstance(job := self._jobs[sequence], Generation) and self.status.begin(job):
                job.note_admission()
                if reading := self._readings.get(sequence):
                    reading.report()
        for move in moves:
            self._backend.move(move)
        self.status.totals.steps += bool(work)
        self.status.totals.spans += len(work)
        if work:
            self._speculate_and_run(work, copies, window_copies)
        else:
            self._backend.run(Batch((), copies, window_copies))
        if len(work) < len(self.scheduler.running):
            for sequence in self.scheduler.running.copy():
                if sequence.transfer or not sequence.pending:
                    self._transfer(self._jobs[sequence])
        seconds = time.perf_counter() - start
        if self._pager:
            self._pager.review(self.scheduler.running, self._fail_sequence)
        if self.chores:
            self.chores.advance(seconds)
        if self._encodings:
            for sequence, error in self._encodings.advance(self.scheduler.running, seconds):
                self._fail_sequence(sequence, error)
        if self._listening:
            self._awaits_sound = not (self._listening.advance() or work)

    def abort(self, error: StrettoError) -> None:
        """Tell every request that the loop has stopped for good."""
        while self._jobs:
            self.cancel(job := next(iter(self._jobs.values())))
            job.sink(Failed(error))
        self.chores.abort(error)
        self._speculation.governor.close()

    def _speculate_and_run(self, work: list[Work], copies: Copies, window_copies: Copies) -> None:
        # Drafters run first: they would read a page before it is copied, or overwrite its source.
        writing = {
            index: job
            for index, (sequence, span) in enumerate(() if copies else work)
            if sequence.pending == span.outputs == 1
            and not span.given  # a ban can rewind to an image that ends the prompt
            and isinstance(job := self._jobs[sequence], Generation)
        }
        added, start = self._speculation.extend(work, writing), time.perf_counter()
        self._run(work, copies, window_copies)
        is_typical = len(writing) == len(work)
        seconds = time.perf_counter() - start
        self._speculation.governor.note_step(len(work), added, seconds, is_typical=is_typical)

    def _run(self, work: list[Work], copies: Copies = (), window_copies: Copies = ()) -> None:
        jobs = [self._jobs[item.sequence] for item in work]
        wanted = max([job.candidates_wanted for job in jobs])
        try:
            rows = self._backend.run(Batch([w.span for w in work], copies, window_copies, wanted))
        except Exception as error:
            if len(work) == 1:
                self._fail(jobs[0], error)
            else:  # alone, only the request that is at fault will fail
                self._backend.run(Batch((), copies, window_copies))
                for item in work:
                    self._run([item])
            return

        first_token = first_row = first_output = first_watched = 0
        for item, job in zip(work, jobs, strict=True):
            span, view = item.span, item.sequence.view
            kept: Iterable[int] = range(span.outputs)
            try:
                if isinstance(job, Generation):
                    if span.parents:
                        kept = self._verify(job, item, rows, first_row, first_token)
                    else:
                        self.scheduler.commit(item)
                        if job.request.reports_hidden and span.outputs:
                            [job.hidden] = self._backend.hidden(first_output + span.outputs - 1, 1)
                        self._advance(job, span, rows, first_row + span.outputs)
                else:
                    self.scheduler.commit(item)
                    self._absorb(job, span, first_output)
                if span.watched and view and self._pager:
                    self._pager.note(view, span, first_watched, kept)
            except Exception as error:
                self._fail(job, error)
            first_token += len(span.tokens)
            first_row += 0 if span.traits.embeds else span.outputs
            first_output += span.outputs
            first_watched += span.outputs * span.watched

    def _advance(
        self, generation: Generation, span: Span, rows: list[Candidates], end: int
    ) -> None:
        """The span's rows of logits are the last before `end`."""
        sequence = generation.sequence
        if self._readings and (reading := self._readings.get(sequence)):
            own = range(end - span.outputs, end)
            reading.note(span, [(row, rows[row]) for row in own], self._backend.logits)
        if sequence.pending:
            return
        ends_prompt = not generation.has_begun
        self._go_on(
            generation, generation.advance(rows[end - 1], partial(self._backend.logits, end - 1))
        )
        if ends_prompt:
            self._end_prompt(generation)

    def _verify(
        self, generation: Generation, item: Work, rows: list[Candidates], row: int, token: int
    ) -> list[int]:
        """`row` is its first of logits, and `token` its first of the batch. Gives those kept."""
        path, ending = verify(generation, item.span, rows, self._backend.logits, row)
        self._backend.accept([token + path[-1]])
        self.scheduler.commit(item, len(path))
        self.status.totals.note_draft(len(item.span.parents), len(path) - 1)
        if isinstance(ending, Exception):
            raise ending
        self._go_on(generation, ending)
        return path

    def _go_on(self, generation: Generation, ending: Finished | None) -> None:
        if ending:
            self.cancel(generation)
            generation.sink(ending)
        elif generation.must_restart:
            self.scheduler.preempt(generation.sequence)
            generation.restart()

    def _end_prompt(self, generation: Generation) -> None:
        sequence = generation.sequence
        self._readings.pop(sequence, None)
        if not (sequence.hit.from_disk or sequence.media):
            self._tiers.note_prompt(generation.usage())
        if sequence.lease and generation.request.cache_prompt:  # the reply may take minutes
            self._tiers.keep(sequence, sequence.lease)

    def _absorb(self, job: Embedding | Errand, span: Span, first_output: int) -> None:
        if isinstance(job, Errand):
            job.computed += len(span.tokens)
        elif span.outputs and (
            ending := job.absorb(span, self._backend.hidden(first_output, span.outputs))
        ):
            self.cancel(job)
            job.sink(ending)

    def _transfer(self, job: Job) -> None:
        """Goes on with what a sequence loads from its source, or with the end of an errand."""
        sequence, deadline = job.sequence, time.perf_counter() + _TRANSFER_SECONDS
        if isinstance(job, Generation):
            job.note_start()
        try:
            if isinstance(job, Errand) and not sequence.transfer:
                sequence.transfer = job.finish(sequence)
            if any(time.perf_counter() > deadline for _ in sequence.transfer or ()):
                return
        except Exception as error:
            self._fail(job, error)
            return
        if sequence.source:  # it now finds that in the tree
            sequence.source = None
            self.scheduler.preempt(sequence)
        elif isinstance(job, Errand):
            self.cancel(job)
            job.done.set_result(job.computed)

    def _interrupt(self, sequence: Sequence) -> None:
        if isinstance(job := self._jobs.get(sequence), Generation):
            self._go_on(job, Finished("limit", "", job.usage()))

    def _fail_sequence(self, sequence: Sequence, error: Exception) -> None:
        if job := self._jobs.get(sequence):
            self._fail(job, error)

    def _fail(self, job: Job, error: Exception) -> None:
        self.cancel(job)
        job.sink(Failed(as_failure(error)))
