"""The one step loop: schedule, run, commit. Only the engine's thread touches it."""

import logging
from functools import partial

from stretto.backends.ops import Backend
from stretto.core.batch import Batch, Candidates, Copies
from stretto.core.errors import StrettoError, first_line
from stretto.engine.embedding import Embedding
from stretto.engine.generation import Generation
from stretto.engine.messages import Failed
from stretto.engine.scheduler import Scheduler, Sequence, Work

log = logging.getLogger(__name__)

Job = Generation | Embedding


class StepLoop:
    def __init__(self, backend: Backend, scheduler: Scheduler) -> None:
        self._backend, self._scheduler = backend, scheduler
        self._jobs: dict[Sequence, Job] = {}

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    def add(self, job: Job) -> None:
        self._jobs[job.sequence] = job
        self._scheduler.add(job.sequence)

    def cancel(self, job: Job) -> None:
        if self._jobs.pop(job.sequence, None):
            self._scheduler.remove(job.sequence)

    def step(self) -> None:
        work, copies, window_copies, admitted = self._scheduler.schedule()
        for sequence in admitted:
            if isinstance(job := self._jobs[sequence], Generation):
                job.note_admission()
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
            if outputs := item.span.outputs:
                try:
                    if isinstance(job, Generation):
                        self._advance(job, *next(predictions))
                    elif ending := job.absorb(
                        item.span, self._backend.hidden(first_output, outputs)
                    ):
                        self.cancel(job)
                        job.sink(ending)
                except Exception as error:
                    self._fail(job, error)
                first_output += outputs

    def _advance(self, generation: Generation, row: int, candidates: Candidates) -> None:
        sequence = generation.sequence
        if ending := generation.advance(candidates, partial(self._backend.logits, row)):
            self.cancel(generation)
            generation.sink(ending)
        elif len(sequence.tokens) == generation.stretches_at:
            self._scheduler.preempt(sequence)
            sequence.traits = sequence.traits._replace(stretched=True)

    def _fail(self, job: Job, error: Exception) -> None:
        self.cancel(job)
        job.sink(_failure(error))


def _failure(error: Exception) -> Failed:
    if isinstance(error, StrettoError):
        return Failed(error)
    if isinstance(error, MemoryError):
        return Failed(StrettoError("out of memory; lower -b, -c or --cache-ram"))
    log.error("a request failed", exc_info=error)
    return Failed(StrettoError(f"internal error: {first_line(error)}"))
