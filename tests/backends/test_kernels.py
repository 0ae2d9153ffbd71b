"""Each kernel, in each format and instruction set, against the reference back end."""

from types import SimpleNamespace

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES
from support.models import all_logits, cpu, random_llama, reference, write_gguf
from support.weights import FORMATS, random_weights

from stretto.backends.cpu.kernels import chosen_instruction_set
from stretto.backends.ops import Linear, PagedLayer, Rope
from stretto.backends.reference import _Step as ReferenceStep
from stretto.core.batch import Batch, Span
from stretto.core.errors import StrettoError
from stretto.models import build_network
from stretto.weights.model_file import ModelFile


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def tensors(tmp_path):
    """Makes arrays into the tensors of a file."""
    return lambda **given: SimpleNamespace(
        **ModelFile.open(write_gguf(tmp_path / "tensors.gguf", {}, given)).tensors
    )


def network(forward, *layers):
    return SimpleNamespace(forward=forward, paged_layers=layers)


def assert_agrees(net, tokens, tolerance, **settings):
    """The largest error, as a share of the largest value."""
    expected = all_logits(reference(net), tokens)
    found = all_logits(cpu(net, **settings), tokens)
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


def exact_inputs(rng, rows, columns):
    """Activations that eight bits hold exactly, so that the product can be checked closely."""
    inputs = rng.integers(-127, 128, (rows, columns))
    inputs[:, ::32] = 127
    return inputs * rng.uniform(0.01, 1, (rows, 1))


@pytest.mark.parametrize("up_format", ["Q4_K", "Q6_K"], ids=["fused", "apart"])
def test_swiglu(isa, up_format, rng, tensors):
    gate, up = (random_weights(rng, 43, 256, name) for name in ("Q4_K", up_format))
    t = tensors(x=exact_inputs(rng, 9, 256), gate=gate, up=up)
    net = network(lambda ops: ops.swiglu(ops.embed(t.x), Linear(t.gate), Linear(t.up)))
    assert_agrees(net, range(9), 1e-5)


def test_norm_bias_and_residual_at_an_awkward_width(isa, rng, tensors):
    t = tensors(x=rng.normal(size=(20, 50)), w=rng.normal(size=(50, 50)), b=rng.normal(size=50))

    def forward(ops):
        x = ops.embed(t.x)
        return ops.project_onto(x, ops.rms_norm(x, t.b, 1e-5), Linear(t.w, t.b))

    assert_agrees(network(forward), range(20), 1e-5)


@pytest.mark.parametrize(("size", "pairs"), [(64, 32), (64, 8), (20, 10)])
def test_rotation(isa, size, pairs, rng, tensors):
    t = tensors(x=rng.normal(size=(8, 3 * size)))
    rope = Rope(size, rng.uniform(0, 1, pairs).astype(np.float32), 1.2)
    assert_agrees(network(lambda ops: ops.rotate(ops.embed(t.x), rope)), np.arange(300) % 8, 1e-5)


@pytest.mark.parametrize(
    ("heads", "group", "size"), [(2, 1, 64), (1, 7, 128), (3, 2, 80), (1, 16, 20)]
)
@pytest.mark.parametrize(
    ("keys", "values", "tolerance"),
    [("f16", "f16", 1e-3), ("q8_0", "q8_0", 2e-2), ("f16", "q8_0", 1e-2)],
)
def test_attention(isa, heads, group, size, keys, values, tolerance, rng, tensors):
    widths = {"q": heads * group * size, "k": heads * size, "v": heads * size}
    t = tensors(**{name: rng.normal(size=(290, width)) for name, width in widths.items()})
    layer = PagedLayer(heads, size)

    def forward(ops):
        return ops.attend(*map(ops.embed, (t.q, t.k, t.v)), layer, 2 * size**-0.5)

    net = network(forward, layer)
    assert_agrees(net, range(290), tolerance, cache_type_k=keys, cache_type_v=values)


def test_stale_pages_do_not_leak_into_a_later_sequence(isa, rng, tensors):
    t = tensors(x=np.concatenate([rng.normal(size=(5, 32)), np.full((1, 32), np.nan)]))
    layer = PagedLayer(1, 32)
    backend = cpu(network(lambda ops: ops.attend(*[ops.embed(t.x)] * 3, layer, 1.0), layer))
    clean = all_logits(backend, range(5))
    *_, broken = backend.run(Batch([Span([5] * 32, 0, [0], 32)]))
    backend.run(Batch([Span(list(range(5)), 0, [0], 5)]))
    assert not np.isfinite(broken.log_total)
    assert np.array_equal(backend.logits(4), clean[4])


@pytest.mark.parametrize("wanted", [1, 40, 2000])
def test_candidates_are_the_best_with_ties_to_the_lower_id(isa, wanted, rng, tensors):
    t = tensors(logits=rng.integers(-60, 20, (3, 1003)))
    net = network(lambda ops: ops.embed(t.logits))
    batch = Batch([Span([0, 1, 2], 0, [0], 3)], candidates=wanted)
    for found, expected in zip(cpu(net).run(batch), reference(net).run(batch), strict=True):
        assert found[:2] == expected[:2]
        assert found.log_total == pytest.approx(expected.log_total, abs=1e-5)


@pytest.mark.parametrize("names", [*([name] for name in FORMATS), FORMATS[3:]], ids="+".join)
def test_whole_model_errs_no_more_than_rounded_inputs_must(isa, names, rng, tmp_path, monkeypatch):
    path = random_llama(tmp_path / "model.gguf", names, biases=len(names) > 1)
    net, tokens = build_network(ModelFile.open(path)), rng.integers(0, 512, 70)
    exact, project = all_logits(reference(net), tokens), ReferenceStep.project

    def rounded(x, weight):
        blocks = x.reshape(len(x), -1, GGML_QUANT_SIZES[weight.format][0])
        scales = np.abs(blocks).max(axis=-1, keepdims=True) / 127
        return (np.round(blocks / scales) * scales).reshape(x.shape)

    def project_rounded(step, x, *linears):
        return [project(step, rounded(x, linear.weight), linear)[0] for linear in linears]

    monkeypatch.setattr(ReferenceStep, "project", project_rounded)
    inevitable = np.std(all_logits(reference(net), tokens) - exact)
    half_precision_cache = 0.001
    assert np.std(all_logits(cpu(net), tokens) - exact) < 1.1 * inevitable + half_precision_cache


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        (Batch([Span([512], 0, [0], 1)]), "outside the vocabulary"),
        (Batch([Span([-1], 0, [0], 1)]), "outside the vocabulary"),
        (Batch([Span([1], 0, [2], 1)]), "outside the cache"),
        (Batch([Span([1], 0, [0], 1)], [(0, 2)]), "outside the cache"),
        (Batch([Span([1], 32, [0], 1)]), "too few pages"),
        (Batch([Span([1], 0, [0], 2)]), "more outputs"),
    ],
)
def test_native_code_refuses_a_bad_batch(batch, cause, tmp_path):
    backend = cpu(build_network(ModelFile.open(random_llama(tmp_path / "model.gguf", ["Q8_0"]))))
    backend.allocate(2)
    with pytest.raises(ValueError, match=cause):
        backend.run(batch)


def test_an_instruction_set_that_the_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("STRETTO_ISA", "altivec")
    with pytest.raises(StrettoError, match=r"STRETTO_ISA=altivec.*portable"):
        chosen_instruction_set()
