"""Stages, as of an encoder: small plans that share their buffers and one set of pages."""

from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

from stretto.backends.cpu.kernels import chosen_instruction_set, load_kernels, start_workers
from stretto.backends.cpu.recorder import Recorder
from stretto.backends.ops import Floats, Network, Stage
from stretto.core.batch import Span
from stretto.core.machine import usable_cores
from stretto.core.settings import EngineSettings


class Stages:
    def __init__(self, kernels: ModuleType, recorder: Recorder, workers: Any) -> None:
        self._kernels, self._recorder, self._workers = kernels, recorder, workers
        self._allocated = self._window_pages = 0

    def add(self, network: Network, window_pages: int = 0) -> Stage:
        """All must be added before any runs."""
        recorder = self._recorder
        result = network.forward(recorder)
        plan = self._kernels.Plan(self._workers, recorder.finish(result))
        recorder.release(result)
        self._window_pages = max(self._window_pages, window_pages)

        def run(*spans: Span) -> Floats:
            self._allocate(max(len(span.pages) for span in spans))
            plan.run(spans, recorder.pages, (), recorder.window_pages, (), None, 0)
            return result.read(0, sum(len(span.tokens) for span in spans))

        return run

    def _allocate(self, pages: int) -> None:
        if pages > self._allocated:  # at the start of an image, so nothing is lost
            self._recorder.pages.allocate(pages)
            self._allocated = pages
        if self._window_pages:  # only once, as streams keep theirs
            self._recorder.window_pages.allocate(self._window_pages)
            self._window_pages = 0


def open_stages(
    settings: EngineSettings,
    on_loaded: Callable[[int], object] = lambda size: None,
    workers: Any = None,
) -> Stages:
    kernels = load_kernels(chosen_instruction_set())
    workers = workers or start_workers(kernels, settings.threads or usable_cores())
    plain = replace(settings, cache_type_k="f16", cache_type_v="f16")
    return Stages(kernels, Recorder(kernels, plain, workers, on_loaded), workers)
