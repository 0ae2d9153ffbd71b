"""The engine's thread with a real model: failures, preemption and memory."""

import dataclasses
import queue
import threading
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from support.fixtures import converted
from support.models import TINY, all_logits, log_softmax, reference, tiny_variant

from stretto.core.batch import Traits
from stretto.core.errors import ModelError, UnavailableError
from stretto.core.sampling import SamplingSettings
from stretto.core.settings import EngineSettings
from stretto.engine.engine import Engine
from stretto.engine.generation import Generation
from stretto.engine.loading import hardware as loading
from stretto.engine.loop import StepLoop
from stretto.engine.messages import Failed, Request, Token
from stretto.engine.model import load_model
from stretto.engine.tiers import Tiers
from stretto.models import build_network
from stretto.weights.model_file import ModelFile

SAMPLING = SamplingSettings(seed=7, ignore_eos=True)


def replies(model, *requests):
    """The tokens and the ending of each request, when all are submitted together."""
    engine, inboxes, results = Engine(model), [queue.SimpleQueue() for _ in requests], []
    for request, inbox in zip(requests, inboxes, strict=True):
        engine.submit(request, inbox.put)
    for inbox in inboxes:
        tokens = []
        while isinstance(event := inbox.get(timeout=60), Token):
            tokens.append(event[:4])
        results.append((tokens, event))
    engine.close()
    return results


def test_a_crowded_pool_gives_the_replies_of_an_empty_one():
    model = load_model(TINY, EngineSettings(context=160, cache_ram=0, batch=16))
    requests = [Request([user] * 20, SAMPLING, 130, top_logprobs=2) for user in range(6)]
    alone = [replies(model, request)[0][0] for request in requests]
    assert model.capacity.pages == 5
    assert [tokens for tokens, _ in replies(model, *requests)] == alone


def test_preemptions_are_counted_and_lose_no_page():
    model = load_model(TINY, EngineSettings(context=160, cache_ram=0, cache_disk=0))
    with closing(Engine(model)) as engine:
        gate, inbox = threading.Event(), queue.SimpleQueue()
        engine.between_steps(partial(gate.wait, 60))  # so that they start together
        for user in range(3):
            engine.submit(Request([user] * 20, SAMPLING, 130), inbox.put)
        gate.set()
        assert isinstance(inbox.get(timeout=60), Token)
        for _ in range(3):
            while isinstance(inbox.get(timeout=60), Token):
                pass
        assert engine.preemptions > 0
        assert engine.between_steps(lambda: engine.pages_held).result() == 0


def test_a_request_that_leaves_while_preempted_changes_no_slot():
    model = load_model(TINY, EngineSettings(context=160, parallel=1, cache_disk=0))
    loop = StepLoop(model, Tiers(model))
    first, second = (Generation(Request([n] * 20, SAMPLING, 9), print, model) for n in (1, 2))
    loop.add(first)
    while loop.busy:
        loop.step()
    before = dict(loop.status.contents)
    loop.add(second)
    loop.step()
    loop.scheduler.preempt(second.sequence)
    loop.remove(second)
    assert loop.status.contents == before
    assert before["", 0].tokens[:20] == [1] * 20


def test_logprobs_are_the_references_even_for_an_unlikely_token():
    sampling = dataclasses.replace(SAMPLING, temperature=10, top_k=0, top_p=1, min_p=0)
    ((tokens, _),) = replies(load_model(TINY, EngineSettings()), Request([5], sampling, 20, (), 3))
    ids = [token[0] for token in tokens]
    rows = log_softmax(all_logits(reference(build_network(ModelFile.open(TINY))), [5, *ids]))
    for (token, _, logprob, alternatives), row in zip(tokens, rows, strict=False):
        assert logprob == pytest.approx(row[token], abs=0.02)
        assert [p for _, p in alternatives] == pytest.approx(np.sort(row)[:-4:-1], abs=0.02)


def test_a_reply_that_outgrows_the_short_context_is_computed_again():
    model = load_model(converted("phi3"), EngineSettings())
    prompt = list(range(model.short_context - 2))
    ((crossing, _),) = replies(model, Request(prompt, SAMPLING, 5, top_logprobs=3))
    for written, token in enumerate(crossing):
        so_far = prompt + [earlier[0] for earlier in crossing[:written]]
        traits = Traits(stretched=len(so_far) > model.short_context)
        row = log_softmax(all_logits(reference(model.wiring), so_far, traits))[-1]
        assert token[2] == pytest.approx(row[token[0]], abs=0.04)


@pytest.mark.parametrize("fault", ["exception", "not a number"])
def test_a_failure_ends_one_request(fault, tmp_path):
    table = ModelFile.open(TINY).tensors["token_embd.weight"].to_floats()
    table[492] = np.nan
    path = tiny_variant(tmp_path / "model.gguf", tensors={"token_embd.weight": table})
    model = load_model(path, EngineSettings())
    run = model.backend.run

    def fragile(batch):
        rows = run(batch)
        if fault == "exception" and any(492 in span.tokens for span in batch.spans):
            raise MemoryError
        return rows

    model.backend.run = fragile
    healthy = Request([1, 2, 3], SAMPLING, 300)
    (before, _), (_, failure), (after, _) = replies(model, healthy, Request([1, 2, 492]), healthy)
    assert isinstance(failure, Failed)
    assert ("out of memory" if fault == "exception" else "not numbers") in str(failure.error)
    assert before == after == replies(model, healthy)[0][0]


def test_closing_ends_every_request():
    engine, inbox = Engine(load_model(TINY, EngineSettings(parallel=1))), queue.SimpleQueue()
    for _ in range(20):
        engine.submit(Request([1], SAMPLING), inbox.put)
    engine.close()
    engine.submit(Request([1], SAMPLING), inbox.put)
    endings = [e for e in (inbox.get() for _ in range(inbox.qsize())) if not isinstance(e, Token)]
    assert len(endings) == 21
    assert all(isinstance(ending.error, UnavailableError) for ending in endings[-2:])


@pytest.mark.parametrize(
    ("free_mib", "context", "message"),
    [
        (100, 0, r"needs 129 MiB .* 100 MiB is free; use a smaller"),
        (130, 4096, r"use -c \d+ or less"),
    ],
)
def test_too_little_memory_is_refused(free_mib, context, message, monkeypatch):
    monkeypatch.setattr(loading, "available_memory", lambda: free_mib * 2**20)
    with pytest.raises(ModelError, match=message):
        load_model(TINY, EngineSettings(context=context))


def test_the_default_context_shrinks_to_fit(monkeypatch, caplog):
    monkeypatch.setattr(loading, "available_memory", lambda: 130 * 2**20)
    model = load_model(TINY, EngineSettings())
    assert 0 < model.context < 4096
    assert model.layout.bytes_of(model.capacity) < 2**20 * 1.1
    assert f"the context is {model.context}" in caplog.text
