"""The sampler against a plain statement of its definition."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stretto.core.batch import Candidates
from stretto.core.settings import SamplingSettings
from stretto.sampling.noise import gumbel_array
from stretto.sampling.sampler import Sampler

END = 3


def choose(sampling, row, history=(), index=0, surplus=0):
    sampler = Sampler(sampling, {END})
    best = np.argsort(-row, kind="stable")[: sampler.candidates_wanted + surplus]
    candidates = Candidates(best.tolist(), row[best].tolist(), 0.0)
    return sampler.choose(candidates, row.copy, list(history), index)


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
    return tokens[np.argmax(logits[tokens] / s.temperature + gumbel_array(s.seed, index, tokens))]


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
    st.lists(st.integers(0, 12)),
    st.integers(0, 1000),
    st.integers(0, 30),
)
def test_chain_follows_its_definition(sampling, history, index, surplus):
    row = np.random.default_rng(index).normal(0, 2, 700).astype(np.float32)
    row[:10] += 4
    assert choose(sampling, row, history, index, surplus) == by_definition(
        sampling, row, history, index
    )


@pytest.mark.parametrize("varied", ["seed", "index"])
def test_draws_follow_the_softmax(varied):
    expected = np.array([0.5, 0.25, 0.15, 0.1])
    row = (2 * np.log(expected)).astype(np.float32)
    draws = [
        choose(
            SamplingSettings(2, 0, 1, 0, seed=n * (varied == "seed")),
            row,
            (),
            n * (varied == "index"),
        )
        for n in range(8000)
    ]
    assert np.bincount(draws) / len(draws) == pytest.approx(expected, abs=0.02)
