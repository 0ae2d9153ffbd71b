"""Embeddings and scores through the step loop, against transformers."""

import queue

import numpy as np
import pytest
from support.adapters import random_lora
from support.fixtures import ENCODERS, converted, expected
from support.models import TINY

from stretto.chat.embeddings import embed_and_wait
from stretto.core.batch import NEVER, AdapterUse, Traits
from stretto.core.errors import ModelError
from stretto.core.sampling import SamplingSettings
from stretto.core.settings import POOLINGS, EngineSettings
from stretto.engine.engine import Engine
from stretto.engine.messages import EmbeddingRequest, Request, Token
from stretto.engine.model import load_model


def embedded(path, requests, **settings):
    engine = Engine(load_model(path, EngineSettings(**settings)))
    try:
        return embed_and_wait(engine, requests)
    finally:
        engine.close()


@pytest.mark.parametrize("name", ENCODERS)
def test_each_model_pools_as_it_was_trained_to(name):
    arrays = expected(name)
    traits = Traits(second_segment=int(arrays.get("second_segment", NEVER)))
    request = EmbeddingRequest(arrays["tokens"].tolist(), traits=traits)
    ((found,),) = embedded(converted(name), [request], batch=16)
    if "embedding" in arrays:
        assert found / np.linalg.norm(found) == pytest.approx(arrays["embedding"], abs=1e-3)
    elif name == "qwen3-reranker":
        yes, no = arrays["scores"]
        assert found[0] == pytest.approx(1 / (1 + np.exp(no - yes)), abs=0.005)
    else:
        assert found == pytest.approx(arrays["scores"], abs=0.01)


@pytest.mark.parametrize("name", [*ENCODERS, "qwen35", "gemma3"])
def test_company_chunks_cache_and_adapters_change_no_bit(name, tmp_path):
    rng, path = np.random.default_rng(0), converted(name)
    text, adapted = rng.integers(4, 400, 90).tolist(), Traits(adapters=(AdapterUse(0, 1.0),))
    requests = [
        EmbeddingRequest(text[:length], traits=traits)
        for length in (90, 1, 33, 64, 70, 90)
        for traits in (Traits(), adapted)
    ]
    lora = ((str(random_lora(tmp_path / "lora.gguf", path)), 1),)
    common = {"lora": lora, "context": 90, "pooling": "" if name in ENCODERS else "mean"}
    engine = Engine(load_model(path, EngineSettings(threads=1, cache_ram=0, **common)))
    alone = [embed_and_wait(engine, [request])[0].tobytes() for request in requests]
    engine.close()
    assert alone[0] != alone[1]
    for settings in {"batch": 7, "cache_ram": 0}, {"batch": 200, "threads": 3}:
        assert [rows.tobytes() for rows in embedded(path, requests, **common, **settings)] == alone


@pytest.mark.parametrize("name", ["bert", "qwen2"])
def test_every_pooling_is_a_function_of_the_rows(name):
    request = EmbeddingRequest(list(range(10, 60)))
    found = {p: embedded(converted(name), [request], pooling=p, batch=9)[0] for p in POOLINGS[:4]}
    rows = found["none"]
    assert len(rows) == 50
    assert np.array_equal(found["cls"], rows[:1])
    assert np.array_equal(found["last"], rows[-1:])
    assert found["mean"][0] == pytest.approx(rows.mean(axis=0), abs=1e-6)


def test_ranking_needs_a_classifier():
    with pytest.raises(ModelError, match="not a reranker"):
        load_model(TINY, EngineSettings(pooling="rank"))


def test_embeddings_and_replies_share_steps():
    engine = Engine(load_model(TINY, EngineSettings(pooling="mean", batch=8)))
    texts = [EmbeddingRequest([token] * 30) for token in range(8)]

    def run(*, writing, embedding):
        inbox, tokens = queue.SimpleQueue(), []
        if writing:
            engine.submit(Request([1], SamplingSettings(ignore_eos=True), 200), inbox.put)
        vectors = [rows.tobytes() for rows in embed_and_wait(engine, texts * embedding)]
        while writing and isinstance(event := inbox.get(timeout=60), Token):
            tokens.append(event.id)
        return tokens + vectors

    apart = run(writing=True, embedding=False) + run(writing=False, embedding=True)
    assert run(writing=True, embedding=True) == apart
    engine.close()
