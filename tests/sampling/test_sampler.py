"""The sampler against a plain statement of its definition."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import cpu, write_gguf

from stretto.core.batch import Batch, Span, Traits
from stretto.core.settings import SamplingSettings
from stretto.sampling.noise import gumbel
from stretto.sampling.sampler import Sampler
from stretto.weights.model_file import ModelFile

END = 3


ROWS = np.random.default_rng(0).normal(0, 2, (200, 700)).astype(np.float32)
ROWS[:, :10] += 4


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    """Its logits after token i are ROWS[i]."""
    path = write_gguf(tmp_path_factory.mktemp("rows") / "rows.gguf", {}, {"rows": ROWS})
    table = ModelFile.open(path).tensors["rows"]
    return cpu(SimpleNamespace(forward=lambda ops: ops.embed(table)))


def by_definition(s, row, history, index):
    logits = row.astype(np.float64)
    for token, bias in s.logit_bias.items():
        logits[token] += bias
    if s.ignore_eos:
        logits[END] = -math.inf
    window = {0: [], -1: history}.get(s.repeat_last_n, history[-s.repeat_last_n :])
    for token in set(window):
        logits[token] *= 1 / s.repeat_penalty if logits[token] > 0 else s.repeat_penalty
        logits[token] -= window.count(token) * s.frequency_penalty + s.presence_penalty
    tokens = np.argsort(-logits, kind="stable")[: s.top_k or None]
    if s.temperature == 0:
        return tokens[0]
    if s.top_p < 1:
        p = np.exp(logits[tokens] - logits.max())
        tokens = tokens[: np.argmax(np.cumsum(p / p.sum()) >= s.top_p) + 1]
    tokens = tokens[np.exp(logits[tokens] - logits.max()) >= s.min_p]
    return tokens[np.argmax(logits[tokens] / s.temperature + gumbel(s.seed, index, tokens))]


@settings(max_examples=600)
@given(
    st.builds(
        SamplingSettings,
        temperature=st.sampled_from([0, 0.3, 1, 5]),
        top_k=st.sampled_from([0, 1, 5, 40, 600, 5000]),
        top_p=st.sampled_from([0, 0.5, 0.95, 1]),
        min_p=st.sampled_from([0, 0.05, 1]),
        repeat_last_n=st.sampled_from([-1, 0, 4]),
        repeat_penalty=st.sampled_from([1, 1, 0.5, 2]),
        presence_penalty=st.sampled_from([0, 0, 1]),
        frequency_penalty=st.sampled_from([0, 0, -1]),
        logit_bias=st.dictionaries(st.integers(0, 9), st.sampled_from([-math.inf, 4.0])),
        ignore_eos=st.booleans(),
        seed=st.integers(-(2**70), 2**70),
    ),
    st.lists(st.integers(0, 12), min_size=1),
    st.integers(0, len(ROWS) - 1),
    st.integers(0, 50),
)
def test_chain_follows_its_definition(backend, sampling, prompt, index, alternatives):
    sampler, history = Sampler(sampling, {END}, len(prompt)), prompt + [5] * index
    expected = by_definition(sampling, ROWS[index], history, index)
    assert sampler.choose(ROWS[index], history) == expected
    span = Span([index], len(history) - 1, [], 1, traits=Traits(draw=sampler.draw))
    (found,) = backend.run(Batch([span], candidates=alternatives))
    assert found.drawn == (expected if sampler.draw else -1)
    assert len(found.tokens) == alternatives


@pytest.mark.parametrize("varied", ["seed", "index"])
def test_draws_follow_the_softmax(varied):
    expected = np.array([0.5, 0.25, 0.15, 0.1])
    row = (2 * np.log(expected)).astype(np.float32)

    def draw(seed=0, index=0):
        return Sampler(SamplingSettings(2, 0, 1, 0, seed=seed), {END}, 0).choose(row, [0] * index)

    draws = [draw(**{varied: n}) for n in range(8000)]
    assert np.bincount(draws) / len(draws) == pytest.approx(expected, abs=0.02)
