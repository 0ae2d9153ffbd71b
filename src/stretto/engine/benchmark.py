"""Measures the step loop on made-up prompts: its speed, and how close that is to memory's."""

import logging
import random
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from stretto.core.batch import PAGE_TOKENS, Capacity, pages_for
from stretto.core.drafting import DraftOptions
from stretto.core.errors import UnsupportedError
from stretto.core.machine import available_memory
from stretto.core.sampling import SamplingSettings
from stretto.engine.generation import Generation
from stretto.engine.loop import StepLoop
from stretto.engine.messages import Event, Failed, Request
from stretto.engine.model import Model
from stretto.engine.tiers import Tiers

log = logging.getLogger(__name__)

_REPLY_TOKENS = 64
_PROBE_BYTES = 2**30  # far more than any CPU cache


class Workload(NamedTuple):
    name: str
    users: int
    prompt_tokens: int
    reply_tokens: int  # if 0, the prompt is what is timed


WORKLOADS = (
    Workload("prefill", 1, 512, 0),
    Workload("decode", 1, 16, _REPLY_TOKENS),
    Workload("deep", 1, 2048, _REPLY_TOKENS),
    Workload("parallel", 3, 16, _REPLY_TOKENS),
)


class Measurement(NamedTuple):
    tokens_per_second: float
    bandwidth_gb_per_second: float
    bandwidth_share: float  # weights and pages count once for each step that reads them
    python_ms_per_step: float


def measure_all(
    model: Model, repetitions: int, workloads: Iterable[Workload] = WORKLOADS
) -> Iterator[tuple[Workload, Measurement]]:
    """The medians, for each workload that fits the context and the pool."""
    if model.wiring.encoder:
        raise UnsupportedError("this model only transcribes, and the benchmark measures text")
    if not model.layout.causal:
        raise UnsupportedError("this model writes no text, which is what the benchmark measures")
    probe = model.backend.bandwidth_probe(min(_PROBE_BYTES, available_memory() // 2))
    for workload in workloads:
        length = workload.prompt_tokens + workload.reply_tokens + 1
        pages = workload.users * pages_for(length)
        if workload.users > model.settings.parallel:
            log.warning("%s is left out: it needs -np %d", workload.name, workload.users)
        elif length <= model.context and pages <= model.capacity.pages:
            # Shared, so that a prompt that is not timed is read only once
            settings = replace(model.settings, cache_disk=0, cache_ram=-1)
            capacity = model.capacity._replace(pages=pages)
            tiers = Tiers(replace(model, settings=settings, capacity=capacity))
            runs = [_measure(model, workload, tiers, probe) for _ in range(repetitions)]
            yield workload, Measurement(*map(statistics.median, zip(*runs, strict=True)))
        else:
            log.warning("%s is left out: it needs -c %d", workload.name, pages * PAGE_TOKENS)


def _measure(
    model: Model, workload: Workload, tiers: Tiers, probe: Callable[[], float]
) -> Measurement:
    backend = model.backend
    loop = StepLoop(model, tiers)
    generations = [_generation(model, workload, user) for user in range(workload.users)]
    sequences = [generation.sequence for generation in generations]
    for generation in generations:
        loop.add(generation)
    while workload.reply_tokens and min(len(s.tokens) for s in sequences) == workload.prompt_tokens:
        loop.step()

    # Neighbours change the bandwidth by the second, so it is taken on both sides of the run.
    bandwidths = [probe() for _ in range(3)]
    untimed = sum(sequence.computed for sequence in sequences)
    steps, in_kernels, start = 0, backend.kernel_seconds, time.perf_counter()
    while loop.busy:
        loop.step()
        steps += 1
    seconds, in_kernels = time.perf_counter() - start, backend.kernel_seconds - in_kernels
    bandwidth = statistics.mean(bandwidths + [probe() for _ in range(3)])

    computed = workload.users * (workload.prompt_tokens + workload.reply_tokens)
    length, layout = (untimed + computed) // 2 // workload.users, model.layout
    held = Capacity(pages_for(length), pages_for(min(length, layout.window)), states=2)
    rows = (computed - untimed) / steps
    bytes_read = steps * (model.weights_read(rows) + workload.users * layout.bytes_of(held))
    return Measurement(
        tokens_per_second=(computed - untimed) / seconds,
        bandwidth_gb_per_second=bandwidth / 1e9,
        bandwidth_share=bytes_read / seconds / bandwidth,
        python_ms_per_step=(seconds - in_kernels) / steps * 1000,
    )


def _generation(model: Model, workload: Workload, user: int) -> Generation:
    def sink(event: Event) -> None:
        if isinstance(event, Failed):
            raise event.error

    request = Request(
        random.Random(user).choices(range(len(model.tokenizer)), k=workload.prompt_tokens),
        SamplingSettings(ignore_eos=True),
        max_tokens=workload.reply_tokens + 1,
        cache_prompt=workload.reply_tokens > 0,
        drafting=DraftOptions(stages=()),
    )
    return Generation(request, sink, model)
