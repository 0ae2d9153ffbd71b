"""Each sampler, and the chain, against a plain statement of its definition."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import cpu, write_gguf

from stretto.core.batch import Batch, Span, Traits
from stretto.core.sampling import DEFAULT_CHAIN, SamplingSettings, sampler_names
from stretto.sampling.noise import XTC, gumbel, uniform
from stretto.sampling.sampler import Sampler
from stretto.sampling.survivors import Survivors
from stretto.weights.model_file import ModelFile

END = 3
PIECES = {0: b"\n", 1: b"a:", 2: b"x", 4: b"y", 5: b"yz", 6: b"yzz"}


class Vocabulary:
    end_tokens, eos = frozenset({END}), END

    def __len__(self):
        return ROWS.shape[1]

    def piece(self, token):
        return PIECES.get(token, b"<%d>" % token)


WORDS = Vocabulary()

ROWS = np.random.default_rng(0).normal(0, 2, (200, 700)).astype(np.float32)
ROWS[:, :10] += 4


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    """Its logits after token i are ROWS[i]."""
    path = write_gguf(tmp_path_factory.mktemp("rows") / "rows.gguf", {}, {"rows": ROWS})
    table = ModelFile.open(path).tensors["rows"]
    return cpu(SimpleNamespace(forward=lambda ops: ops.embed(table)))


# Each definition takes and gives a whole row, in which a token that is out has -inf.


def softmax(row):
    return np.exp(row - row.max()) / np.exp(row - row.max()).sum()


def ranked(row):
    return [t for t in np.argsort(-row, kind="stable") if row[t] > -math.inf]


def only(row, tokens):
    return np.where(np.isin(np.arange(len(row)), tokens), row, -math.inf)


def window(history, n):
    return {0: [], -1: history}.get(n, history[-n:])


def entropy(row):
    p = softmax(row)[softmax(row) > 0]
    return -(p * np.log(p)).sum()


def penalties(s, row, prompt, reply):
    seen = window(
        [*(prompt if s.penalty_prompt is None else s.penalty_prompt), *reply], s.repeat_last_n
    )
    for token in set(seen) - (set() if s.penalize_nl else {0}):
        row[token] = (
            row[token] / s.repeat_penalty if row[token] > 0 else row[token] * s.repeat_penalty
        )
        row[token] -= seen.count(token) * s.frequency_penalty + s.presence_penalty
    return row


def dry(s, row, prompt, reply):
    w, breakers = (
        window(prompt + reply, s.dry_penalty_last_n),
        [b.encode() for b in s.dry_sequence_breakers],
    )

    def breaks_at(i):
        before, text = (b"".join(map(WORDS.piece, w[:n])) for n in (i, i + 1))
        return any(text.rfind(b) + len(b) > len(before) for b in breakers if b in text)

    reach = next((n for n in range(len(w)) if breaks_at(len(w) - 1 - n)), len(w))
    longest = {}
    for j in range(len(w) - 1):
        common = max(n for n in range(j + 2) if w[j + 1 - n : j + 1] == w[len(w) - n :])
        longest[w[j + 1]] = max(longest.get(w[j + 1], 0), min(reach, common))
    for token, length in longest.items():
        if length >= s.dry_allowed_length and not any(b in WORDS.piece(token) for b in breakers):
            row[token] -= s.dry_multiplier * s.dry_base ** (length - s.dry_allowed_length)
    return row


def top_n_sigma(s, row, *_):
    bar = row.max() - s.top_n_sigma * row[np.isfinite(row)].std()
    return row if s.top_n_sigma <= 0 else np.where(row >= bar, row, -math.inf)


def top_k(s, row, *_):
    return only(row, ranked(row)[: s.top_k or None])


def prefix(s, row, order, reached):
    return only(row, order[: max(np.argmax(reached) + 1, s.min_keep)]) if reached.any() else row


def typ_p(s, row, *_):
    p, h = softmax(row), entropy(row)
    order = sorted(sorted(ranked(row)), key=lambda t: abs(-np.log(p[t]) - h) if p[t] else math.inf)
    return row if s.typical_p >= 1 else prefix(s, row, order, p[order].cumsum() > s.typical_p)


def tfs_z(s, row, *_):
    order = ranked(row)
    if s.tfs_z >= 1 or len(order) < 3:
        return row
    p = softmax(row)[order]
    d = np.abs(p[:-2] - 2 * p[1:-1] + p[2:])
    sums = (d / d.sum() if d.sum() > 1e-6 else np.ones(len(d)) / len(d)).cumsum()
    cuts = (i for i in range(max(1, s.min_keep), len(d)) if sums[i] > s.tfs_z)
    return only(row, order[: next(cuts, None)])


def top_p(s, row, *_):
    order = ranked(row)
    return row if s.top_p >= 1 else prefix(s, row, order, softmax(row)[order].cumsum() >= s.top_p)


def min_p(s, row, *_):
    count = np.count_nonzero(np.exp(row - row.max()) >= s.min_p)
    return only(row, ranked(row)[: max(count, s.min_keep)])


def xtc(s, row, prompt, reply):
    if s.xtc_threshold > 0.5 or uniform(s.seed, len(reply), XTC) >= s.xtc_probability:
        return row
    kept = ranked(row)[max(np.count_nonzero(softmax(row) >= s.xtc_threshold) - 1, 0) :]
    return only(row, kept) if len(kept) >= s.min_keep else row


def temperature(s, row, *_):
    t, count = s.temperature, len(ranked(row))
    if s.dynatemp_range > 0 and count > 1:
        low, high = max(0, t - s.dynatemp_range), t + s.dynatemp_range
        t = low + (high - low) * (entropy(row) / math.log(count)) ** s.dynatemp_exponent
    return row / t if t > 0 else only(row, ranked(row)[:1])


DEFINITIONS = (penalties, dry, top_n_sigma, top_k, typ_p, tfs_z, top_p, min_p, xtc, temperature)
BY_NAME = {definition.__name__: definition for definition in DEFINITIONS}


def by_definition(s, row, prompt, reply):
    row = row.astype(np.float64)
    for token, bias in s.logit_bias.items():
        row[token] += bias
    if s.ignore_eos:
        row[END] = -math.inf
    for name in s.samplers:
        row = BY_NAME[name](s, row, prompt, reply)
    return row


def draw(s, row, index):
    return np.argmax(row + gumbel(s.seed, index, np.arange(len(row))))


def choose(s, row, prompt=(1,), reply=(), feedback=None):
    sampler = Sampler(s, WORDS, len(prompt))
    alive = Survivors.of(sampler.biased(row))
    return sampler.choose(alive, [*prompt, *reply], feedback or sampler.first_feedback)


def assert_agrees(s, index, prompt, reply):
    expected, choice = (
        by_definition(s, ROWS[index], prompt, reply),
        choose(s, ROWS[index], prompt, reply),
    )
    assert choice.survivors.tokens.tolist() == sorted(ranked(expected))
    assert choice.survivors.logits == pytest.approx(expected[choice.survivors.tokens])
    assert choice.token == draw(s, expected, len(reply))
    return choice.token


def one_of(**values):
    return {name: st.sampled_from(choices) for name, choices in values.items()}


USUAL = one_of(
    temperature=[0, 0.3, 1, 5],
    top_k=[0, 1, 5, 40, 600, 5000],
    top_p=[0, 0.5, 0.95, 1],
    min_p=[0, 0.05, 1],
    min_keep=[0, 0, 1, 7],
    ignore_eos=[False, True],
) | {"seed": st.integers(-(2**70), 2**70)}
UNUSUAL = one_of(
    repeat_last_n=[-1, 0, 4],
    repeat_penalty=[1, 0.5, 2],
    presence_penalty=[0, 1],
    frequency_penalty=[0, -1],
    penalize_nl=[True, False],
    penalty_prompt=[None, (), (7, 7, 0)],
    dry_multiplier=[0, 0.8],
    dry_base=[1, 1.75],
    dry_allowed_length=[0, 1, 2],
    dry_penalty_last_n=[-1, 0, 9],
    dry_sequence_breakers=[(), ("\n", ":"), ("xy",)],
    top_n_sigma=[-1, 0.5, 2],
    typical_p=[0, 0.6, 1],
    tfs_z=[0, 0.9, 1],
    xtc_probability=[0, 0.5, 1],
    xtc_threshold=[0.02, 0.1, 0.6],
    dynatemp_range=[0, 0.5, 2],
    dynatemp_exponent=[1, 0.5],
)
BIASES = st.dictionaries(st.integers(0, 9), st.sampled_from([-math.inf, 4.0]))
HISTORY = st.lists(st.sampled_from([2, 4, 2, 4, 2, 4, 7, 7, 0, 1]), min_size=1, max_size=30)
ROW = st.integers(0, len(ROWS) - 1)


@pytest.mark.parametrize("name", BY_NAME)
@given(st.builds(SamplingSettings, **USUAL, **UNUSUAL), ROW, HISTORY, HISTORY)
def test_each_sampler_follows_its_definition(name, sampling, index, prompt, reply):
    assert_agrees(replace(sampling, samplers=(name,)), index, prompt, reply + prompt[:5])


@settings(max_examples=200)
@given(
    st.builds(
        SamplingSettings,
        **USUAL,
        **UNUSUAL,
        logit_bias=BIASES,
        samplers=st.permutations(DEFAULT_CHAIN),
    ),
    ROW,
    HISTORY,
)
def test_the_chain_runs_in_the_callers_order(sampling, index, history):
    assert_agrees(sampling, index, history, history[:3])


CHAINS = st.just(DEFAULT_CHAIN) | st.lists(st.sampled_from(DEFAULT_CHAIN), unique=True, min_size=6)


@settings(max_examples=300)
@given(st.builds(SamplingSettings, **USUAL, logit_bias=BIASES, samplers=CHAINS), ROW, HISTORY)
def test_the_back_end_draws_the_same_token(backend, sampling, index, history):
    expected = assert_agrees(sampling, index, [1], history)
    native = Sampler(sampling, WORDS, 1).draw
    (found,) = backend.run(Batch([Span([index], len(history), [], 1, traits=Traits(draw=native))]))
    assert found.drawn == (expected if native else -1)


def test_the_default_chain_is_left_to_the_back_end():
    assert Sampler(SamplingSettings(), WORDS, 1).draw
    assert Sampler(SamplingSettings(0, 0, ignore_eos=True), WORDS, 1).draw


def test_top_k_of_a_wide_row_breaks_ties_by_id():
    row = np.random.default_rng(0).integers(0, 500, 10_001).astype(np.float32)
    row[-1] = 600
    choice = choose(SamplingSettings(samplers=("top_k",)), row)
    assert choice.survivors.tokens.tolist() == sorted(ranked(row)[:40])


@pytest.mark.parametrize("version", [1, 2])
def test_mirostat_follows_its_definition(version):
    s = SamplingSettings(0.9, mirostat=version, mirostat_tau=3, mirostat_eta=0.3, seed=5)
    mu, feedback = 6, None
    for index, raw in enumerate(ROWS[:40]):
        row = raw.astype(np.float64) / 0.9
        order = ranked(row)
        p = softmax(row)[order]
        count = np.count_nonzero(-np.log2(p) <= mu)
        if version == 1:
            i = np.arange(1, 100)
            t, b = np.log((i + 1) / i), np.log(p[i - 1] / p[i])
            zipf = (t * b).sum() / (t * t).sum()
            count = int(((zipf - 1) * 2**mu / (1 - len(row) ** (1 - zipf))) ** (1 / zipf))
        row = only(row, order[: max(count, 1)])
        token = draw(s, row, index)
        mu -= 0.3 * (-np.log2(softmax(row)[token]) - 3)
        found, _, feedback = choose(s, raw, reply=[0] * index, feedback=feedback)
        assert (found, feedback.mu) == (token, pytest.approx(mu))


@pytest.mark.parametrize("with_current", [True, False])
def test_adaptive_p_follows_its_definition_and_runs_last(with_current):
    s = SamplingSettings(adaptive_target=0.3, adaptive_updt_w_cur=with_current, seed=2)
    s = replace(s, samplers=("adaptive_p", "min_p"))
    total, weight, feedback = 3, 10, None
    for index, raw in enumerate(ROWS[:40]):
        row = min_p(s, raw.astype(np.float64))
        d = np.abs(softmax(row) - np.clip(0.6 - total / weight, 0, 1)) / 0.3
        token = draw(s, only(5 - 10 * d**2 / (1 + d), ranked(row)), index)
        total = softmax(row if with_current else raw.astype(np.float64))[token] + 0.9 * total
        weight = 1 + 0.9 * weight
        found, _, feedback = choose(s, raw, reply=[0] * index, feedback=feedback)
        assert (found, *feedback) == pytest.approx((token, total, weight))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({2: 0.8, END: 0.2}, {END: 1}),
        ({2: 0.4, 4: 0.15, 5: 0.3, 6: 0.15}, {2: 0.4, 5: 0.6}),
        ({2: 0.73, 7: 0.21, 8: 0.05, END: 0.01}, {2: 73 / 74, END: 1 / 74}),
        (dict.fromkeys(range(10, 20), 0.1), {END: 1}),
    ],
    ids=["likely end", "folded", "unsure dropped", "nothing sure"],
)
def test_infill(before, after):
    row = np.full(30, -math.inf, np.float32)
    row[list(before)] = np.log(list(before.values()))
    left = choose(SamplingSettings(samplers=("infill",)), row).survivors
    assert dict(zip(left.tokens, left.probabilities(), strict=True)) == pytest.approx(after, 1e-5)


@pytest.mark.parametrize(
    "given", ["kyt?", "top-k;Typical_P;temp", ["TopK", "typ", "what", "temp", "top_k"]]
)
def test_samplers_have_several_spellings(given):
    assert sampler_names(given) == ("top_k", "typ_p", "temperature")


@pytest.mark.parametrize("varied", ["seed", "index"])
def test_draws_follow_the_softmax(varied):
    expected = np.array([0.5, 0.25, 0.15, 0.1])
    row = (2 * np.log(expected)).astype(np.float32)

    def drawn(seed=0, index=0):
        return choose(SamplingSettings(2, 0, 1, 0, seed=seed), row, reply=[0] * index).token

    draws = [drawn(**{varied: n}) for n in range(5000)]
    assert np.bincount(draws) / len(draws) == pytest.approx(expected, abs=0.02)
