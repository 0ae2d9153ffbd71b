"""Runs jobs through the real scheduler, and compares every row with that of a lone sequence."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stretto.cache.pool import Pool
from stretto.core.batch import Batch, Capacity, Span, pages_for
from stretto.core.media import Run, Tile
from stretto.core.settings import EngineSettings
from stretto.engine.capacity import least_capacity
from stretto.engine.media import Media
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


def _tile(number):
    return Tile(np.full((1, 1, 1, 3), number, np.uint8))


def _media(text):
    """The last text has other pictures of the same sizes. The third leaves the first within one."""
    a, b, c = (_tile(10 * (text == 3) + number) for number in range(3))
    first = (5, Run(a, 12, 0, 4, 0, 0)), (17, Run(a, 12, 12, 4, 2, 4))
    last = _tile(9) if text == 2 else b
    return *first, (40, Run(last, 45, both_ways=True)), (240, Run(c, 24, 0, 6, 0, 6, True))


class Script:
    """The texts, perhaps with images whose encodings are random."""

    def __init__(self, width=0):
        self._width = width
        self.texts = [
            media.keyed(text) if (media := self.media(n)) else text for n, text in enumerate(TEXTS)
        ]

    def media(self, text):
        return Media(_media(text), "") if self._width else None

    def supply(self, media, start, end, most=None):
        for _, tile in list(media.missing(start, end))[:most] if media else ():
            rng = np.random.default_rng(list(tile.digest))
            media.encoded[tile] = rng.normal(0, 1, (48, self._width)).astype(np.float32)

    def first(self, text, length):
        """Or more, if that would cut tokens apart that see one another."""
        for start, run in _media(text) if self._width else ():
            if run.both_ways and start < length < start + run.length:
                length = start + run.length
        return self.texts[text][:length]

    def logits(self, backend, text, length, traits):
        if not (media := self.media(text)):
            return all_logits(backend, self.texts[text][:length], traits)
        self.supply(media, 0, length)
        pages = list(range(pages_for(length)))
        backend.allocate(Capacity(len(pages), len(pages), 1))
        span = Span(self.texts[text][:length], 0, pages, length, pages, -1, 0, traits)
        backend.run(Batch([media.filled(span)]))
        return np.stack([backend.logits(row) for row in range(length)])


@dataclass
class Job:
    text: int
    prompt: int
    reply: int
    arrival: int
    traits: int = 0
    source: str = ""  # disk or slot: where it looks for what earlier runs have left
    marks: tuple = ()


def assert_same_bits(
    network, traits=(PLAIN,), *, examples, longest=LONGEST, media_width=0, **options
):
    with tempfile.TemporaryDirectory() as folder:
        _assert_same_bits(
            network, traits, Storage(Path(folder)), Script(media_width), examples, longest, options
        )


def _assert_same_bits(network, traits, storage, script, examples, longest, options):
    backends = {threads: cpu(network, threads, **options) for threads in (1, 2, 5)}
    alone = cpu(network, 1, **options)

    @cache
    def expected(text, which):
        logits = script.logits(alone, text, longest, traits[which])
        assert np.isfinite(logits).all()
        return logits

    assert len({expected(0, which)[-1].tobytes() for which in range(len(traits))}) == len(traits)
    crowded = [Job(0, 280, 40, 0), Job(1, 90, 40, 1, -1), Job(3, 30, 40, 2, -2), Job(1, 275, 9, 9)]
    crowded += [Job(2, 250, 40, 150), Job(3, 120, 40, 150)] if script.media(0) else []
    crowded += [Job(1, 272, 3, 60), Job(1, 275, 3, 90), Job(0, 290, 3, 90)]
    seen = _run(
        backends[2], expected, traits, storage, script, crowded, batch=100, parallel=3, spare=3
    )
    assert all(seen[event] for event in ("preemptions", "hits", "copies", "shared_steps")), seen
    restarted = [Job(0, 300, 3, 0, 0, "slot"), Job(3, 120, 3, 0, -1, "disk")]
    _run(backends[2], expected, traits, storage, script, [Job(3, 90, 5, 0, -1)], 100, 1, 9)
    seen = _run(
        backends[1], expected, traits, storage, script, restarted, batch=100, parallel=2, spare=9
    )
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
        _run(backends[threads], expected, traits, storage, script, jobs, batch, parallel, spare)

    check()


def _run(backend, expected, traits, storage, script, jobs, batch, parallel, spare):
    """Checks every row of every step, and counts what happened."""
    context = max(len(script.first(job.text, job.prompt + job.reply)) for job in jobs)
    limits = EngineSettings(0, parallel, 0, batch, projector="any" if script.media(0) else "")
    least = least_capacity(backend.layout._replace(page_bytes=1), limits, context)
    capacity = Capacity(*(size and size + spare for size in least))
    backend.allocate(capacity)
    scheduler = Scheduler(Pool(capacity, backend.layout.window), parallel, batch)
    with storage.opened(backend.layout, backend.stores):
        return _run_jobs(backend, scheduler, expected, traits, storage, script, jobs, batch)


def _run_jobs(backend, scheduler, expected, traits, storage, script, jobs, batch):
    sequences = {}
    for job in jobs:
        tokens, which = script.first(job.text, job.prompt), job.traits % len(traits)
        sequences[sequence := Sequence(tokens, "", traits[which], True, marks=job.marks)] = job
        sequence.media = script.media(job.text)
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
        rows = count()
        for item in work:
            sequence, span, job = *item, sequences[item.sequence]
            found = np.stack([backend.logits(next(rows)) for _ in span.tokens])
            wanted = expected(job.text, job.traits % len(traits))[span.start :][: len(found)]
            assert found.tobytes() == wanted.tobytes()
            scheduler.commit(item)
            if sequence.computed >= job.prompt + job.reply and not sequence.pending:
                path = sequence.lease.path
                scheduler.remove(sequence)
                storage.keep(sequence, path, (job.text, job.traits % len(traits)))
                seen["finished"] += 1
            elif not sequence.pending:
                sequence.tokens[:] = script.first(job.text, len(sequence.tokens) + 1)
        for sequence in scheduler.running:
            script.supply(sequence.media, sequence.computed, sequence.computed + batch, step % 2)
        finish_transfers(scheduler)
    return seen + Counter(preemptions=admissions.total() - len(jobs))
