"""Runs jobs through the real scheduler, and compares every row with that of a lone sequence."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stretto.cache.pool import Pool
from stretto.core.batch import Batch, Capacity
from stretto.core.settings import EngineSettings
from stretto.engine.capacity import least_capacity
from stretto.engine.scheduler import Scheduler
from stretto.engine.sequence import Sequence
from support.models import PLAIN, all_logits, cpu
from support.storage import Storage, finish_transfers

LONGEST = 560  # three attention segments


def _texts():
    """They branch from one another inside a page, at the end of one, and at once."""
    texts = np.tile(np.random.default_rng(2).integers(0, 256, LONGEST), (4, 1))
    for index, branch in enumerate([270, 64, 0], start=1):
        texts[index, branch:] = np.random.default_rng(index).integers(256, 490, LONGEST - branch)
    return texts.tolist()


TEXTS = _texts()


@dataclass
class Job:
    text: int
    prompt: int
    reply: int
    arrival: int
    traits: int = 0
    source: str = ""  # disk or slot: where it looks for what earlier runs have left
    marks: tuple = ()


def assert_same_bits(network, traits=(PLAIN,), *, examples, longest=LONGEST, **options):
    with tempfile.TemporaryDirectory() as folder:
        _assert_same_bits(network, traits, Storage(Path(folder)), examples, longest, options)


def _assert_same_bits(network, traits, storage, examples, longest, options):
    backends = {threads: cpu(network, threads, **options) for threads in (1, 2, 5)}
    alone = cpu(network, 1, **options)

    @cache
    def expected(text, which):
        logits = all_logits(alone, TEXTS[text][:longest], traits[which])
        assert np.isfinite(logits).all()
        return logits

    assert len({expected(0, which)[-1].tobytes() for which in range(len(traits))}) == len(traits)
    crowded = [Job(0, 280, 40, 0), Job(1, 90, 40, 1, -1), Job(3, 30, 40, 2, -2), Job(1, 275, 9, 9)]
    crowded += [Job(1, 272, 3, 60), Job(1, 275, 3, 90), Job(0, 290, 3, 90)]
    seen = _run(backends[2], expected, traits, storage, crowded, batch=100, parallel=3, spare=3)
    assert all(seen[event] for event in ("preemptions", "hits", "copies", "shared_steps")), seen
    restarted = [Job(0, 300, 3, 0, 0, "slot"), Job(3, 120, 3, 0, -1, "disk")]
    _run(backends[2], expected, traits, storage, [Job(3, 90, 5, 0, -1)], 100, 1, 9)
    seen = _run(backends[1], expected, traits, storage, restarted, batch=100, parallel=2, spare=9)
    assert seen["from slot"] == 293 and seen["from disk"] >= 95, seen

    jobs = st.builds(
        Job,
        text=st.integers(0, len(TEXTS) - 1),
        prompt=st.integers(1, 100)
        | st.integers(230, 280)
        | st.integers(longest - 60, longest - 40),
        reply=st.integers(1, 40),
        arrival=st.integers(0, 30),
        traits=st.integers(0, len(traits) - 1),
        source=st.sampled_from(["", "disk", "slot"]),
        marks=st.lists(st.integers(1, 280), max_size=3).map(tuple),
    )

    @settings(max_examples=examples)
    @given(
        st.lists(jobs, min_size=2, max_size=5),
        st.sampled_from(sorted(backends)),
        st.integers(1, 20) | st.integers(21, 300),
        st.integers(1, 4),
        st.integers(0, 12),
    )
    def check(jobs, threads, batch, parallel, spare):
        _run(backends[threads], expected, traits, storage, jobs, batch, parallel, spare)

    check()


def _run(backend, expected, traits, storage, jobs, batch, parallel, spare):
    """Checks every row of every step, and counts what happened."""
    context, limits = max(j.prompt + j.reply for j in jobs), EngineSettings(0, parallel, 0, batch)
    least = least_capacity(backend.layout._replace(page_bytes=1), limits, context)
    capacity = Capacity(*(count and count + spare for count in least))
    backend.allocate(capacity)
    scheduler = Scheduler(Pool(capacity, backend.layout.window), parallel, batch)
    with storage.opened(backend.layout, backend.stores):
        return _run_jobs(backend, scheduler, expected, traits, storage, jobs, batch)


def _run_jobs(backend, scheduler, expected, traits, storage, jobs, batch):
    sequences = {}
    for job in jobs:
        tokens, which = TEXTS[job.text][: job.prompt], job.traits % len(traits)
        sequences[sequence := Sequence(tokens, "", traits[which], True, marks=job.marks)] = job
        if job.source == "disk":
            sequence.source = storage.from_disk(sequence)
        elif job.source == "slot":
            sequence.source = storage.from_slot(sequence, (job.text, which))
    seen, admissions, step = Counter(), Counter(), 0
    while seen["finished"] < len(jobs):
        for sequence, job in sequences.items():
            if job.arrival == step:
                scheduler.add(sequence)
        step += 1
        work, copies, window_copies, admitted, _ = scheduler.schedule()
        for sequence in admitted:
            seen[f"from {sequences[sequence].source}"] += sequence.hit.from_disk
        admissions.update(admitted)
        seen.update(copies=len(copies), shared_steps=len(work) > 1)
        seen.update(hits=sum(sequence.computed > 0 for sequence in admitted))
        backend.run(Batch([span for _, span in work], copies, window_copies))
        rows = iter(range(batch))
        for item in work:
            sequence, span, job = *item, sequences[item.sequence]
            found = np.stack([backend.logits(next(rows)) for _ in span.tokens])
            wanted = expected(job.text, job.traits % len(traits))[span.start :][: len(found)]
            assert found.tobytes() == wanted.tobytes()
            scheduler.commit(item)
            if sequence.computed == job.prompt + job.reply:
                path = sequence.lease.path
                scheduler.remove(sequence)
                storage.keep(sequence, path, (job.text, job.traits % len(traits)))
                seen["finished"] += 1
            elif not sequence.pending:
                sequence.tokens.append(TEXTS[job.text][len(sequence.tokens)])
        finish_transfers(scheduler)
    return seen + Counter(preemptions=admissions.total() - len(jobs))
