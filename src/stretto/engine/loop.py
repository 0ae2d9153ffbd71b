"""The one step loop: schedule, run, commit. Only the engine's thread touches it."""

import logging
from functools import partial

from stretto.backends.ops import Backend
from stretto.core.batch import Batch
from stretto.core.errors import StrettoError, first_line
from stretto.engine.generation import Generation
from stretto.engine.messages import Failed, Finished
from stretto.engine.scheduler import Scheduler, Sequence, Work

log = logging.getLogger(__name__)


class StepLoop:
    def __init__(self, backend: Backend, scheduler: Scheduler) -> None:
        self._backend, self._scheduler = backend, scheduler
        self._generations: dict[Sequence, Generation] = {}

    @property
    def busy(self) -> bool:
        return bool(self._generations)

    def add(self, generation: Generation) -> None:
        self._generations[generation.sequence] = generation
        self._scheduler.add(generation.sequence)

    def cancel(self, generation: Generation) -> None:
        if self._generations.pop(generation.sequence, None):
            self._scheduler.remove(generation.sequence)

    def step(self) -> None:
        work, copies, admitted = self._scheduler.schedule()
        for sequence in admitted:
            self._generations[sequence].note_admission()
        self._run(work, copies)

    def abort(self, error: StrettoError) -> None:
        """Tell every request that the loop has stopped for good."""
        while self._generations:
            self._generations.popitem()[1].sink(Failed(error))

    def _run(self, work: list[Work], copies: list[tuple[int, int]]) -> None:
        generations = [self._generations[item.sequence] for item in work]
        wanted = max(generation.candidates_wanted for generation in generations)
        draws = [generation.draw for generation in generations]
        try:
            rows = self._backend.run(Batch([item.span for item in work], copies, wanted, draws))
        except Exception as error:
            if len(work) == 1:
                self._end(generations[0], _failure(error))
            else:  # alone, only the request that is at fault will fail
                for item in work:
                    self._run([item], [])
            return

        outputs = enumerate(rows)
        for item, generation in zip(work, generations, strict=True):
            self._scheduler.commit(item)
            if item.span.outputs:
                row, candidates = next(outputs)
                try:
                    if ending := generation.advance(candidates, partial(self._backend.logits, row)):
                        self._end(generation, ending)
                except Exception as error:
                    self._end(generation, _failure(error))

    def _end(self, generation: Generation, ending: Finished | Failed) -> None:
        self.cancel(generation)
        generation.sink(ending)


def _failure(error: Exception) -> Failed:
    if isinstance(error, StrettoError):
        return Failed(error)
    if isinstance(error, MemoryError):
        return Failed(StrettoError("out of memory; lower -b, -c or --cache-ram"))
    log.error("a request failed", exc_info=error)
    return Failed(StrettoError(f"internal error: {first_line(error)}"))
