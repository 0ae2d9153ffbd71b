"""A token's logits are the same bits whatever its batch, chunks, threads, cache and preemption."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import all_logits, cpu, random_llama
from support.weights import FORMATS

from stretto.cache.pool import PagePool
from stretto.core.batch import Batch, pages_for
from stretto.engine.scheduler import Scheduler, Sequence
from stretto.models import build_network
from stretto.weights.model_file import ModelFile

LONGEST = 560  # three attention segments


def _texts():
    """They branch from one another inside a page, at the end of one, and at once."""
    texts = np.tile(np.random.default_rng(2).integers(0, 256, LONGEST), (4, 1))
    for index, branch in enumerate([270, 64, 0], start=1):
        texts[index, branch:] = np.random.default_rng(index).integers(256, 512, LONGEST - branch)
    return texts.tolist()


TEXTS = _texts()


@dataclass
class Job:
    text: int
    prompt: int
    reply: int
    arrival: int


jobs = st.builds(
    Job,
    text=st.integers(0, len(TEXTS) - 1),
    prompt=st.integers(1, 100) | st.integers(230, 290) | st.integers(500, LONGEST - 40),
    reply=st.integers(1, 40),
    arrival=st.integers(0, 30),
)


def run_jobs(backend, expected, jobs, batch, parallel, spare_pages):
    """Checks every row of every step against `expected`, and counts what happened."""
    pages = pages_for(max(job.prompt + job.reply for job in jobs)) + spare_pages
    backend.allocate(pages)
    scheduler = Scheduler(PagePool(pages), parallel, batch)
    sequences = {Sequence(TEXTS[job.text][: job.prompt], ""): job for job in jobs}
    seen, admissions, step = Counter(), Counter(), 0
    while seen["finished"] < len(jobs):
        for sequence, job in sequences.items():
            if job.arrival == step:
                scheduler.add(sequence)
        step += 1
        work, copies, admitted = scheduler.schedule()
        if not work:
            continue
        admissions.update(admitted)
        seen.update(copies=len(copies), shared_steps=len(work) > 1)
        seen.update(hits=sum(sequence.computed > 0 for sequence in admitted))
        backend.run(Batch([span._replace(outputs=len(span.tokens)) for _, span in work], copies))
        rows = iter(range(batch))
        for item in work:
            sequence, span, job = *item, sequences[item.sequence]
            found = np.stack([backend.logits(next(rows)) for _ in span.tokens])
            assert found.tobytes() == expected[job.text][span.start :][: len(found)].tobytes()
            scheduler.commit(item)
            if len(sequence.tokens) == job.prompt + job.reply and span.outputs:
                scheduler.remove(sequence)
                seen["finished"] += 1
            elif span.outputs:
                sequence.tokens.append(TEXTS[job.text][len(sequence.tokens)])
    return seen + Counter(preemptions=admissions.total() - len(jobs))


@pytest.mark.parametrize(
    ("format_name", "cache"), [*((name, "f16") for name in FORMATS), ("Q4_K", "q8_0")]
)
def test_logits_never_change(isa, format_name, cache, tmp_path):
    network = build_network(ModelFile.open(random_llama(tmp_path / "model.gguf", [format_name])))
    backends = {n: cpu(network, n, cache_type_k=cache, cache_type_v=cache) for n in (1, 2, 5)}
    expected = [all_logits(backends[1], text) for text in TEXTS]
    assert np.isfinite(expected).all()

    crowded = [Job(0, 280, 40, 0), Job(1, 90, 40, 1), Job(3, 30, 40, 2), Job(1, 275, 9, 9)]
    seen = run_jobs(backends[2], expected, crowded, batch=100, parallel=3, spare_pages=3)
    assert all(seen[event] for event in ("preemptions", "hits", "copies", "shared_steps")), seen

    @settings(max_examples=10)
    @given(
        st.lists(jobs, min_size=2, max_size=5),
        st.sampled_from(sorted(backends)),
        st.integers(1, 20) | st.integers(21, 300),
        st.integers(1, 4),
        st.integers(0, 12),
    )
    def check(jobs, threads, batch, parallel, spare_pages):
        run_jobs(backends[threads], expected, jobs, batch, parallel, spare_pages)

    check()
