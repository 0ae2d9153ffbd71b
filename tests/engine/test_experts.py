"""Experts that stay in the file: the same bits, the budget, and the profile."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.engines import ask, random_tokens, running
from support.fixtures import TEXT, checkpoint, converted
from support.models import TINY, all_logits
from support.server import serving

from stretto.core.errors import ModelError, StrettoError
from stretto.core.settings import EngineSettings
from stretto.engine.loading import hardware as loading
from stretto.engine.loading.expert_placement import least_budget, place
from stretto.engine.model import load_model
from stretto.weights.convert import convert
from stretto.weights.model_file import ModelFile

MIXTURES = ["granitemoe", "qwen3moe", "qwen35moe", "gemma4-moe", "gpt-oss-mxfp4", "deepseek3"]
PROMPT = random_tokens(60)


def budget(path, share):
    """In GiB, for that share of the experts."""
    file = ModelFile.open(path)
    experts = sum(t.size for name, t in file.tensors.items() if name.endswith("_exps.weight"))
    return (file.size - experts * (1 - share)) / 2**30


def profile_in(folder):
    (path,) = (folder / "experts").iterdir()
    return path


@pytest.mark.parametrize("name", MIXTURES)
@pytest.mark.parametrize("kind", ["bf16", "q4_0"])
def test_the_logits_are_the_same_bits(name, kind, isa, tmp_path):
    assert name in TEXT
    convert(checkpoint(name), path := tmp_path / "model.gguf", kind, name)
    expected = all_logits(load_model(path, EngineSettings(threads=1)).backend, PROMPT)
    model = load_model(path, EngineSettings(threads=3, spark_memory=budget(path, 0.7)))
    for chunk in 1, 7, None:
        assert np.array_equal(all_logits(model.backend, PROMPT, chunk=chunk), expected)
    counts, cold = model.backend.choices()
    assert 0 < cold < sum(map(sum, counts.values()))
    assert model.experts.size <= budget(path, 0.7) * 2**30


@given(st.data())
def test_a_placement_fills_its_budget_with_the_most_chosen(data):
    experts, used = data.draw(st.integers(4, 40)), data.draw(st.integers(1, 4))
    sizes = data.draw(st.dictionaries(st.integers(0, 9), st.integers(1, 50), min_size=1))
    row = st.lists(st.integers(0, 99), min_size=experts, max_size=experts)
    counts = {block: data.draw(row) for block in sizes}
    room = data.draw(st.integers(least_budget(sizes, used), (experts + 2) * sum(sizes.values())))
    chosen = place(sizes, counts, used, room)
    left = room - sum((len(hot) + spare) * sizes[block] for block, (hot, spare) in chosen.items())
    assert left >= 0
    for block, (hot, spare) in chosen.items():
        assert used <= len(set(hot)) == len(hot) <= experts - spare
        assert left < sizes[block] or len(hot) + spare == experts
        assert sorted(counts[block][e] for e in hot) == sorted(counts[block])[-len(hot) :]


def test_the_profile_outlives_the_process_and_spares_reads(tmp_path):
    path, colds, answers = converted("qwen3moe"), [], []
    for _ in range(2):
        with running(path, tmp_path, spark_memory=budget(path, 0.5)) as service:
            answers.append(ask(service, PROMPT, max_tokens=60, cache_prompt=False).bits)
            colds.append(service.model.backend.choices().cold)
    assert colds[1] < colds[0] and answers[0] == answers[1]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda text: text[:40], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: re.sub(r"\[\d+", "[-1", text), "damaged"),
        (lambda text: re.sub(r"\[\d+, ", "[", text), "damaged"),
        (lambda text: json.dumps(json.loads(text) | {"model": "other"}), "another model's"),
    ],
)
def test_a_bad_profile_is_ignored_with_a_notice(change, problem, tmp_path, caplog):
    path = converted("qwen3moe")
    with running(path, tmp_path, spark_memory=budget(path, 0.5)) as service:
        expected = ask(service, PROMPT).bits
    profile_in(tmp_path).write_text(change(profile_in(tmp_path).read_text()))
    with running(path, tmp_path, spark_memory=budget(path, 0.5)) as service:
        assert ask(service, PROMPT).bits == expected
    assert caplog.text.count(f"is ignored: it is {problem}") == 1


def test_a_budget_too_small_is_refused_with_the_least():
    with pytest.raises(ModelError, match=r"too little .* the least that will do is 0\.01$"):
        load_model(converted("qwen3moe"), EngineSettings(spark_memory=1e-6))
    assert load_model(converted("qwen3moe"), EngineSettings(spark_memory=0.01)).experts


def test_it_comes_on_by_itself_when_the_model_does_not_fit(monkeypatch, caplog):
    path = converted("qwen3moe")
    assert not load_model(path, EngineSettings()).experts
    free = loading.WORKING_MEMORY + ModelFile.open(path).size - 1
    monkeypatch.setattr(loading, "available_memory", lambda: free)
    with running(path, context=32, batch=32) as service:
        assert ask(service, PROMPT[:9]).usage.reply_tokens == 8
    assert "the model does not fit, so only" in caplog.text
    with pytest.raises(ModelError, match="of memory"):
        load_model(path, EngineSettings(spark=False))


def test_a_dense_model_gets_a_notice(caplog):
    assert not load_model(TINY, EngineSettings(spark=True)).experts
    assert "has no experts" in caplog.text


def test_a_file_that_is_replaced_serves_on_and_one_that_is_overwritten_fails(tmp_path):
    path = shutil.copy(converted("qwen3moe"), tmp_path / "model.gguf")
    with running(path, spark_memory=budget(path, 0.5)) as service, path.open("r+b") as opened:
        expected = ask(service, PROMPT, cache_prompt=False).bits
        shutil.copy(TINY, tmp_path / "new").replace(path)
        assert ask(service, PROMPT, cache_prompt=False).bits == expected
        os.utime(opened.fileno(), ns=(1, 1))
        with pytest.raises(StrettoError):
            ask(service, PROMPT, cache_prompt=False)


def test_the_flag_and_the_metrics():
    path = converted("qwen3moe")
    with serving("-m", path, "--spark-memory", budget(path, 0.5), "--metrics") as server:
        server.post("/completion", prompt=PROMPT, n_predict=4)
        text = server.http.get("/metrics").text
    all_, cold = (
        float(re.search(rf"\nllamacpp:expert_{kind}choices_total (\S+)", text)[1])
        for kind in ("", "cold_")
    )
    assert 0 < cold < all_
