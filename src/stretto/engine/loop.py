"""The one step loop: schedule, run, commit. Only the engine's thread touches it."""

from functools import partial
from itertools import islice

from stretto.backends.ops import Backend
from stretto.core.batch import Batch, Candidates, Copies, Span
from stretto.core.errors import StrettoError, as_failure
from stretto.engine.embedding import Embedding
from stretto.engine.generation import Generation
from stretto.engine.messages import Failed
from stretto.engine.reading import Reading
from stretto.engine.scheduler import Scheduler, Sequence, Work
from stretto.engine.status import Status

Job = Generation | Embedding


class StepLoop:
    def __init__(self, backend: Backend, scheduler: Scheduler) -> None:
        self._backend, self._scheduler, self.status = backend, scheduler, Status()
        self._jobs: dict[Sequence, Job] = {}
        self._readings: dict[Sequence, Reading] = {}

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    def add(self, job: Job) -> None:
        sequence = job.sequence
        self._jobs[sequence] = job
        if isinstance(job, Generation):
            sequence.slot, sequence.pinned = job.request.slot, job.request.slot >= 0
            if job.request.reports_progress or job.request.scores_prompt:
                self._readings[sequence] = Reading(job)
        self._scheduler.add(sequence)

    def cancel(self, job: Job) -> None:
        if self._jobs.pop(job.sequence, None):
            if isinstance(job, Generation):
                self._readings.pop(job.sequence, None)
                self.status.end(job)
            self._scheduler.remove(job.sequence)

    def step(self) -> None:
        work, copies, window_copies, admitted = self._scheduler.schedule()
        for sequence in admitted:
            if isinstance(job := self._jobs[sequence], Generation) and self.status.begin(job):
                job.note_admission()
                if reading := self._readings.get(sequence):
                    reading.report()
        self.status.totals.steps += 1
        self.status.totals.spans += len(work)
        self._run(work, copies, window_copies)

    def abort(self, error: StrettoError) -> None:
        """Tell every request that the loop has stopped for good."""
        while self._jobs:
            self._jobs.popitem()[1].sink(Failed(error))

    def _run(self, work: list[Work], copies: Copies = (), window_copies: Copies = ()) -> None:
        jobs = [self._jobs[item.sequence] for item in work]
        wanted = max(job.candidates_wanted for job in jobs)
        try:
            rows = self._backend.run(Batch([w.span for w in work], copies, window_copies, wanted))
        except Exception as error:
            if len(work) == 1:
                self._fail(jobs[0], error)
            else:  # alone, only the request that is at fault will fail
                for item in work:
                    self._run([item])
            return

        predictions, first_output = enumerate(rows), 0
        for item, job in zip(work, jobs, strict=True):
            self._scheduler.commit(item)
            try:
                if isinstance(job, Generation):
                    self._advance(job, item.span, list(islice(predictions, item.span.outputs)))
                elif item.span.outputs:
                    self._absorb(job, item.span, first_output)
            except Exception as error:
                self._fail(job, error)
            first_output += item.span.outputs

    def _advance(
        self, generation: Generation, span: Span, rows: list[tuple[int, Candidates]]
    ) -> None:
        sequence = generation.sequence
        if reading := self._readings.get(sequence):
            reading.note(span, rows, self._backend.logits)
        if sequence.pending:
            return
        self._readings.pop(sequence, None)
        row, candidates = rows[-1]
        if ending := generation.advance(candidates, partial(self._backend.logits, row)):
            self.cancel(generation)
            generation.sink(ending)
        elif generation.rewind_to is not None or len(sequence.tokens) == generation.stretches_at:
            # Either way, the cache knows best from where the sequence can go on.
            self._scheduler.preempt(sequence)
            if generation.rewind_to is not None:
                del sequence.tokens[generation.rewind_to :]
                generation.rewind_to = None
            stretched = len(sequence.tokens) >= generation.stretches_at
            sequence.traits = sequence.traits._replace(stretched=stretched)

    def _absorb(self, embedding: Embedding, span: Span, first_output: int) -> None:
        if ending := embedding.absorb(span, self._backend.hidden(first_output, span.outputs)):
            self.cancel(embedding)
            embedding.sink(ending)

    def _fail(self, job: Job, error: Exception) -> None:
        self.cancel(job)
        job.sink(Failed(as_failure(error)))
