"""Attention over some of a sequence's pages, and the masses by which they are chosen."""

from functools import partial

import numpy as np
import pytest
from support.fixtures import converted
from support.models import cpu, reference

from stretto.core.batch import Batch, Capacity, Resident, Span
from stretto.core.settings import EngineSettings
from stretto.engine.model import open_network

TOKENS = np.random.default_rng(0).integers(0, 256, 173).tolist()
PAGES = [4, 2, 5, 0, 3, 1]
SOME = Resident((0, 2), 4, stressed=(2,), stress=2)
families = pytest.mark.parametrize(
    "name", ["qwen3", "qwen35", "gemma3", "gemma4", "gpt-oss", "deepseek2"]
)


def last_span(resident):
    return Span(TOKENS[155:], 155, PAGES, 18, PAGES, 0, 1, resident=resident, watched=True)


def after_prompt(backend):
    backend.allocate(Capacity(6, 6, 2))
    backend.run(Batch([Span(TOKENS[:155], 0, PAGES, 0, PAGES, new_state=0)]))
    return backend


def last_logits(backend, resident):
    backend.run(Batch([last_span(resident)]))
    return backend.logits(17)


@families
def test_the_kernels_agree_with_the_reference(name):
    assert_agrees(name, partial(cpu, cache_type_k="f32"))


@pytest.mark.gpu
@families
def test_so_does_the_gpu(name, gpu):
    assert_agrees(name, gpu)


def assert_agrees(name, backend):
    network = open_network(converted(name), EngineSettings())
    ours, truth = after_prompt(backend(network)), after_prompt(reference(network))
    whole, found, expected = last_logits(ours, None), *(last_logits(b, SOME) for b in (ours, truth))
    assert np.abs(found - expected).max() < 0.1 * np.abs(whole - expected).max()

    seen = np.clip(np.arange(156, 174)[:, None] - 32 * np.arange(6), 0, 32)
    layers = [*zip(ours.queries(0, 18), truth.queries(0, 18), strict=True)]
    assert layers
    for layer, (own, theirs) in enumerate(layers):
        masses = ours.masses(layer, own, PAGES, seen), truth.masses(layer, theirs, PAGES, seen)
        np.testing.assert_allclose(*masses, atol=0.05, rtol=0.01)


def test_pages_out_of_sight_are_not_read():
    backend = after_prompt(cpu(open_network(converted("qwen3"), EngineSettings())))
    whole = last_logits(backend, None)
    assert last_logits(backend, Resident((0, 1, 2), 3)).tobytes() == whole.tobytes()
    before = last_logits(backend, SOME)
    for index in 1, 3:
        page = backend.stores.pages(PAGES[index])
        page[:] = b"\xff" * len(page)
    assert last_logits(backend, SOME).tobytes() == before.tobytes() != whole.tobytes()


@pytest.mark.parametrize(
    "resident",
    [((), 4), ((1,), 4), ((0, 2, 2), 4), ((0, 4), 4), ((0, -1), 4), ((0,), 5), ((0,), 4, (1,))],
)
def test_a_choice_that_makes_no_sense_is_refused(resident):
    backend = after_prompt(cpu(open_network(converted("qwen3"), EngineSettings())))
    with pytest.raises(ValueError, match="resident pages"):
        last_logits(backend, Resident(*resident))
