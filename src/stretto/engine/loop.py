"""The one step loop: schedule, run, commit. Only the engine's thread touches it."""

import time
from collections.abc import Callable
from functools import partial

from stretto.backends.ops import Floats
from stretto.core.batch import Batch, Candidates, Copies, Span
from stretto.core.errors import StrettoError, as_failure
from stretto.engine.chores import Chores, slice_deadline
from stretto.engine.embedding import Embedding
from stretto.engine.encodings import Encodings
from stretto.engine.errand import Errand
from stretto.engine.feed import Feed
from stretto.engine.generation import Generation
from stretto.engine.listening import Listening
from stretto.engine.lossy.pager import Pager
from stretto.engine.lossy.scorer import Scorer
from stretto.engine.messages import Failed, Finished
from stretto.engine.model import Model
from stretto.engine.scheduler import Scheduler, Work
from stretto.engine.sequence import Sequence
from stretto.engine.speculation import Speculation
from stretto.engine.status import Status
from stretto.engine.tiers import Tiers

# What a sequence is computed for: a reply, a vector, or a slot's state
Job = Generation | Embedding | Errand


class StepLoop:
    def __init__(self, model: Model, tiers: Tiers) -> None:
        settings, listener = model.settings, model.wiring.listener
        self._backend, self._tiers = model.backend, tiers
        self._jobs: dict[Sequence, Job] = {}
        self._when_ended: dict[Sequence, list[Callable[[], None]]] = {}
        self.status = Status(model.tokenizer, settings.parallel)
        self.scheduler = Scheduler(
            tiers.pool,
            settings.parallel,
            settings.batch,
            causal=model.layout.causal,
            grouping=model.grouping,
        )
        self._speculation = Speculation(model, self.scheduler, self.status.totals)

        # These work between steps, for the models and modes that need them.
        self.chores = Chores()
        self.scorer = Scorer(model.scorer, model.tokenizer) if model.scorer else None
        self._pager = model.paging and Pager(model, tiers.pool, self.chores, self.scorer)
        self._encodings = model.encoder and Encodings(model.encoder, settings, self.status.totals)
        self._listening = listener and Listening(listener, self.scheduler)
        self._awaits_sound = False  # no step can do anything until a message comes

    @property
    def busy(self) -> bool:
        return bool((self._jobs and not self._awaits_sound) or self.chores)

    def step(self) -> None:
        start = time.perf_counter()
        work, copies, window_copies = self._schedule()
        self._speculation.add_drafts(work, self._jobs, copies)
        try:
            rows = self._run(work, copies, window_copies)
        except Exception as error:
            self._isolate(error, work, copies, window_copies)
        else:
            self._commit(work, rows)
        self._speculation.note_step()
        self._between_steps(work, start)

    def add(self, job: Job) -> None:
        sequence = job.sequence
        self._jobs[sequence], self._awaits_sound = job, False
        if isinstance(job, Generation):
            sequence.preferred_slots = self.status.slots_for(job.request.tenant, sequence.tokens)
        self.scheduler.add(sequence)

    def remove(self, job: Job) -> None:
        """Ends a job without a word to its sink. It may have ended already."""
        if not self._jobs.pop(sequence := job.sequence, None):
            return
        lease, self._awaits_sound = sequence.lease, False
        if isinstance(job, Generation):
            self.status.end(job)
            self._speculation.finish(job)
        self.scheduler.remove(sequence)
        if isinstance(job, Generation) and not job.request.cache_prompt:
            if sequence.tenant:  # a private one, for its own rewinds
                self._tiers.pool.erase_tenant(sequence.tenant)
        elif lease and not isinstance(job, Embedding):  # those are many, and seldom come again
            self._tiers.keep(sequence, lease)
        for action in self._when_ended.pop(sequence, ()):
            action()

    def abort(self, error: StrettoError) -> None:
        """Tells every request that the loop has stopped for good."""
        while self._jobs:
            self._fail(next(iter(self._jobs)), error)
        self.chores.abort(error)
        self._speculation.close()

    def supply(self, feed: Feed, frames: Floats) -> None:
        feed.add(frames)
        self._awaits_sound = False

    def when_idle(self, slot: int, action: Callable[[], None]) -> None:
        """Acts as soon as the first request that has that slot, or waits for it, has ended."""
        if holder := next((each for each in self._jobs if each.slot == slot), None):
            self._when_ended.setdefault(holder, []).append(action)
        else:
            action()

    def _schedule(self) -> tuple[list[Work], Copies, Copies]:
        work, copies, window_copies, admitted, moves = self.scheduler.schedule()
        self._tiers.settle(busy=True)
        for sequence in admitted:
            if isinstance(job := self._jobs[sequence], Generation) and self.status.begin(job):
                job.note_admission()
        for move in moves:
            self._backend.move(move)
        if work:
            totals = self.status.totals
            totals.steps += 1
            totals.spans += len(work)
        return work, copies, window_copies

    def _run(self, work: list[Work], copies: Copies, window_copies: Copies) -> list[Candidates]:
        """Even with no work, since a sequence that was just admitted needs its copies now."""
        spans, wanted = [], 0
        for sequence, span in work:
            spans.append(span)
            wanted = max(wanted, self._jobs[sequence].candidates_wanted)
        return self._backend.run(Batch(spans, copies, window_copies, wanted))

    def _isolate(
        self, error: Exception, work: list[Work], copies: Copies, window_copies: Copies
    ) -> None:
        """After a step has failed: runs its spans one by one, so that only the faulty one ends."""
        if len(work) == 1:
            self._fail(work[0].sequence, error)
            return
        self._run([], copies, window_copies)
        for item in work:
            try:
                rows = self._run([item], (), ())
            except Exception as own_error:
                self._fail(item.sequence, own_error)
            else:
                self._commit([item], rows)

    def _commit(self, work: list[Work], rows: list[Candidates]) -> None:
        # Where a span begins among the step's tokens, logits, hidden states and watched queries
        first_token = first_row = first_output = first_watched = 0
        for item in work:
            sequence, span = item
            job, accepted = self._jobs[sequence], None
            try:
                if not isinstance(job, Generation):
                    self.scheduler.commit(item)
                    self._absorb(job, span, first_output)
                elif span.parents:
                    accepted, end = self._speculation.verify(
                        job, item, rows, first_row, first_token
                    )
                    self._carry_on(job, end)
                else:
                    self.scheduler.commit(item)
                    self._write(job, span, rows, first_row, first_output)
                if span.watched and sequence.view and self._pager:
                    self._pager.note(sequence.view, span, first_watched, accepted)
            except Exception as error:
                self._fail(sequence, error)
            first_token += len(span.tokens)
            first_row += 0 if span.traits.embeds else span.outputs
            first_output += span.outputs
            first_watched += span.outputs * span.watched

    def _write(
        self, job: Generation, span: Span, rows: list[Candidates], first_row: int, first_output: int
    ) -> None:
        """Draws the next token, unless more of the prompt is still to be read."""
        sequence, last_row = job.sequence, first_row + span.outputs - 1
        if job.reading:
            own = [(row, rows[row]) for row in range(first_row, last_row + 1)]
            job.reading.note(span, own, self._backend.logits, job.usage())
        if sequence.pending:
            return
        if job.request.reports_hidden:
            [job.hidden] = self._backend.hidden(first_output + span.outputs - 1, 1)
        ends_prompt = not job.has_begun
        self._carry_on(job, job.advance(rows[last_row], partial(self._backend.logits, last_row)))
        if ends_prompt:
            self._end_prompt(job)

    def _carry_on(self, job: Generation, ending: Finished | None) -> None:
        if ending:
            self.remove(job)
            job.sink(ending)
        elif job.must_restart:
            self.scheduler.preempt(job.sequence)
            job.restart()

    def _end_prompt(self, job: Generation) -> None:
        sequence, job.reading = job.sequence, None
        if not (sequence.hit.from_disk or sequence.media):  # or its time was not all computing
            self._tiers.note_prompt(job.usage())
        if sequence.lease and job.request.cache_prompt:  # the reply may take minutes
            self._tiers.keep(sequence, sequence.lease)

    def _absorb(self, job: Embedding | Errand, span: Span, first_output: int) -> None:
        if isinstance(job, Errand):
            job.computed += len(span.tokens)
        elif span.outputs:
            hidden = self._backend.hidden(first_output, span.outputs)
            if ending := job.absorb(span, hidden):
                self.remove(job)
                job.sink(ending)

    def _between_steps(self, work: list[Work], start: float) -> None:
        """Advances what running sequences wait for: files, scores, encoded images and sound."""
        running = self.scheduler.running
        if len(work) < len(running):
            for sequence in running.copy():
                if sequence.transfer or not sequence.pending:
                    self._transfer(self._jobs[sequence])
        seconds = time.perf_counter() - start
        if self._pager:
            self._pager.review(running, self._fail)
        if self.chores:
            self.chores.advance(seconds)
        if self._encodings:
            self._encodings.advance(running, seconds, self._fail)
        if self._listening:
            self._awaits_sound = not (self._listening.advance(self._interrupt, self._fail) or work)

    def _transfer(self, job: Job) -> None:
        """Goes on loading a sequence from its source, or finishing an errand, for one slice."""
        sequence, deadline = job.sequence, slice_deadline()
        if isinstance(job, Generation):
            job.note_start()
        try:
            if isinstance(job, Errand) and not sequence.transfer:
                sequence.transfer = job.finish(sequence)
            for _ in sequence.transfer or ():
                if time.perf_counter() > deadline:
                    return
        except Exception as error:
            self._fail(sequence, error)
            return
        if sequence.source:  # it is admitted again, and finds all that in the tree
            sequence.source = None
            self.scheduler.preempt(sequence)
        elif isinstance(job, Errand):
            self.remove(job)
            job.done.set_result(job.computed)

    def _interrupt(self, sequence: Sequence) -> None:
        if isinstance(job := self._jobs.get(sequence), Generation):
            self._carry_on(job, Finished("limit", "", job.usage()))

    def _fail(self, sequence: Sequence, error: Exception) -> None:
        if job := self._jobs.get(sequence):
            self.remove(job)
            job.sink(Failed(as_failure(error)))
