"""An encoder's stages: small plans that share their buffers and one set of pages."""

from types import ModuleType
from typing import Any

from stretto.backends.cpu.recorder import Recorder
from stretto.backends.ops import Floats, Network, Stage
from stretto.core.batch import Span


class Stages:
    def __init__(self, kernels: ModuleType, recorder: Recorder, workers: Any) -> None:
        self._kernels, self._recorder, self._workers = kernels, recorder, workers
        self._allocated = 0

    def add(self, network: Network) -> Stage:
        """All must be added before any runs."""
        recorder = self._recorder
        result = network.forward(recorder)
        plan = self._kernels.Plan(self._workers, recorder.finish(result))
        recorder.release(result)

        def run(span: Span) -> Floats:
            if len(span.pages) > self._allocated:  # at the start of an image, so nothing is lost
                recorder.pages.allocate(len(span.pages))
                self._allocated = len(span.pages)
            plan.run([span], recorder.pages, (), recorder.window_pages, (), None, 0)
            return result.read(0, len(span.tokens))

        return run
