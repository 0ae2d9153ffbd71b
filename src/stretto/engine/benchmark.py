"""Measures the step loop on made-up prompts: the speed, and how close it is to memory's."""

import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from stretto.backends.ops import Backend, Floats
from stretto.cache.pool import PagePool
from stretto.core.batch import PAGE_TOKENS, Batch, Candidates, pages_for
from stretto.core.settings import SamplingSettings
from stretto.engine.generation import Generation
from stretto.engine.loop import StepLoop
from stretto.engine.messages import Event, Failed, Request
from stretto.engine.model import Model
from stretto.engine.scheduler import Scheduler

_REPLY_TOKENS = 64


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
    bytes_per_second: float  # of weights and pages, each counted once a step
    python_ms_per_step: float


@dataclass
class _Meter:
    """A back end that adds up what passes through it."""

    backend: Backend
    weight_bytes: int
    steps: int = 0
    tokens: int = 0
    bytes_read: float = 0
    seconds: float = 0

    def run(self, batch: Batch) -> list[Candidates]:
        start = time.perf_counter()
        rows = self.backend.run(batch)
        self.steps += 1
        self.tokens += sum(len(span.tokens) for span in batch.spans)
        positions = sum(span.start + len(span.tokens) for span in batch.spans)
        self.bytes_read += self.weight_bytes + positions * self.backend.page_bytes / PAGE_TOKENS
        self.seconds += time.perf_counter() - start
        return rows

    def logits(self, row: int) -> Floats:
        return self.backend.logits(row)


def measure_all(model: Model, repetitions: int) -> Iterator[tuple[Workload, Measurement]]:
    """The medians, for each workload that fits the context and the pool."""
    for workload in WORKLOADS:
        length = workload.prompt_tokens + workload.reply_tokens + 1
        if length <= model.context and workload.users * pages_for(length) <= model.pages:
            pool = PagePool(workload.users * pages_for(length))
            runs = [_measure(model, workload, pool, number) for number in range(repetitions)]
            yield workload, Measurement(*map(statistics.median, zip(*runs, strict=True)))


def _measure(model: Model, workload: Workload, pool: PagePool, number: int) -> Measurement:
    meter = _Meter(model.backend, _weights_read_per_step(model))
    scheduler = Scheduler(pool, workload.users, model.settings.batch)
    loop, begun = StepLoop(meter, scheduler), set()

    for user in range(workload.users):

        def sink(event: Event, user: int = user) -> None:
            if isinstance(event, Failed):
                raise event.error
            begun.add(user)

        # Where the prompt is not what is timed, later repetitions find it cached.
        prompt = random.Random(user).choices(range(len(model.tokenizer)), k=workload.prompt_tokens)
        sampling = SamplingSettings(ignore_eos=True, seed=number)
        timed_reply = workload.reply_tokens > 0
        request = Request(prompt, sampling, workload.reply_tokens + 1, cache_prompt=timed_reply)
        loop.add(Generation(request, sink, model.tokenizer, model.context))

    while workload.reply_tokens and len(begun) < workload.users:
        loop.step()
    meter.steps = meter.tokens = meter.bytes_read = meter.seconds = 0
    start = time.perf_counter()
    while loop.busy:
        loop.step()
    seconds = time.perf_counter() - start
    python_ms = (seconds - meter.seconds) / meter.steps * 1000
    return Measurement(meter.tokens / seconds, meter.bytes_read / seconds, python_ms)


def _weights_read_per_step(model: Model) -> int:
    """A step reads only a few rows of an embedding table that is not also the head."""
    tensors = model.file.tensors
    return model.file.size - (
        tensors["token_embd.weight"].size if "output.weight" in tensors else 0
    )
