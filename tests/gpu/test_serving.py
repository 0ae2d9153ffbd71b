"""The whole engine over the CUDA back end."""

import numpy as np
import pytest
from support import heads
from support.engines import ask, random_tokens, running
from support.fixtures import converted
from support.matching import KERNELS, distance
from support.models import TINY, run_alone

from stretto.core.batch import Span
from stretto.core.draft_syntax import draft_settings, read_types
from stretto.core.errors import StrettoError
from stretto.core.settings import EngineSettings
from stretto.engine.model import open_network

pytestmark = pytest.mark.gpu

GREEDY = {"temperature": 0, "max_tokens": 6}


def assert_alike(found, expected):
    assert found.tokens == expected.tokens
    assert [bits[1] for bits in found.bits] == pytest.approx(
        [b[1] for b in expected.bits], abs=0.08
    )


@pytest.mark.parametrize("name", ["qwen3", "qwen35", "gemma3"])
def test_a_prefix_comes_back_from_memory_disk_and_a_slot(on_gpu, name, tmp_path):
    path, opening = converted(name), random_tokens(40)
    with running(path) as service:
        prompt = [*opening, *ask(service, opening, **GREEDY).tokens, 5, 6]
        expected = ask(service, prompt, **GREEDY)
    with on_gpu(path, tmp_path / "cache") as service:
        ask(service, opening, id_slot=0, **GREEDY)
        with (tmp_path / "slot").open("wb") as file:
            service.engine.slots.save("", 0, file)
        answers = [ask(service, prompt, **GREEDY)]
    with on_gpu(path, tmp_path / "cache") as service:
        service.engine._tiers.disk.pace.favours_reading = lambda *_: True
        answers.append(ask(service, prompt, **GREEDY))
    with on_gpu(path) as service, (tmp_path / "slot").open("rb") as file:
        assert service.engine.slots.restore("", 0, file).computed == 0
        answers.append(ask(service, prompt, **GREEDY))
    for answer in answers:
        assert answer.cached >= 45
        assert_alike(answer, expected)
    with running(path) as service, (tmp_path / "slot").open("rb") as file:
        assert service.engine.slots.restore("", 0, file).computed >= 45  # the CPU's pages differ
        assert ask(service, prompt, **GREEDY).bits == expected.bits


@pytest.mark.parametrize("name", ["qwen3", "qwen35"])
def test_a_model_that_drafts_for_itself(on_gpu, name):
    path, prompt = converted(name), random_tokens(20)
    with running(path) as service:
        expected = ask(service, prompt, max_tokens=12, temperature=0.7)
    with on_gpu(
        path, draft=draft_settings(read_types("draft-simple:n_max=3,p_min=0"), str(path))
    ) as service:
        answer = ask(service, prompt, max_tokens=12, temperature=0.7)
    assert_alike(answer, expected)
    assert answer.usage.accepted >= 6


@pytest.mark.parametrize("name", heads.HEADS)
def test_a_head_matches_pytorch(gpu, name):
    arrays = heads.expected(name)
    settings = EngineSettings(draft=draft_settings(read_types("auto"), str(heads.head(name) or "")))
    wiring, (*prompt, last) = open_network(heads.target(name), settings), arrays["tokens"].tolist()
    backend, pages, rows = gpu(wiring, wiring.drafter), [1, 0], []
    list(run_alone(backend, prompt, chunk=13))
    block, count = wiring.drafter.block, len(arrays["logits"])
    steps = [[last, *block]] if block else [[last], *arrays["drafted"][:-1, None].tolist()]
    for ahead, tokens in enumerate(steps):
        span = Span(tokens, len(prompt) + ahead, pages, count if block else 1, pages)
        rows += backend.draft([span], arrays["logits"].shape[1])
    logits = [np.array(row.logits)[np.argsort(row.tokens)] for row in rows]
    assert distance(np.array(logits), arrays["logits"]) < KERNELS


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"cache_type_v": "q4_0"}, "a GPU has no cache type q4_0; use f16 or q8_0"),
        ({"context": 2**30}, "needs .* of memory on CUDA0 .* lower -ngl or -c"),
    ],
)
def test_what_a_gpu_cannot_do(on_gpu, settings, problem):
    with pytest.raises(StrettoError, match=problem):
        on_gpu(TINY, **settings)


def test_weights_that_do_not_fit(on_gpu, gpu, monkeypatch):
    monkeypatch.setattr(gpu.device, "free_bytes", lambda: 2**20)
    with pytest.raises(StrettoError, match=r"of memory on CUDA0 and 1\S* MiB is free; use a small"):
        on_gpu(TINY)
