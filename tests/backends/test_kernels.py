"""Each kernel, in each format and instruction set, against the reference back end."""

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES
from support.kernels import assert_agrees, assert_same_in_chunks, exact_inputs, network
from support.models import all_logits, cpu, random_llama, reference
from support.weights import FORMATS, random_weights

from stretto.backends.cpu.kernels import chosen_instruction_set
from stretto.backends.ops import Activation, DeltaLayer, Linear, Norm, PagedLayer, Rope, Routing
from stretto.backends.reference.step import Step as ReferenceStep
from stretto.core.batch import Batch, Capacity, Span, Traits
from stretto.core.errors import StrettoError
from stretto.models import build_network
from stretto.weights.model_file import ModelFile


def floats(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("up_format", ["Q4_K", "Q6_K", None], ids=["fused", "apart", "ungated"])
@pytest.mark.parametrize("activation", Activation, ids=lambda activation: activation.name)
def test_expansion(isa, up_format, activation, rng, tensors):
    gate, up = (random_weights(rng, 43, 256, name) for name in ("Q4_K", up_format or "F32"))
    t = tensors(x=exact_inputs(rng, 9, 256) / 10, gate=gate, up=up)
    factor = Linear(t.up, floats(rng, 43)) if up_format else None
    gating = Linear(t.gate, floats(rng, 43))
    net = network(lambda ops: ops.expand(ops.embed(t.x), activation, gating, factor))
    assert_agrees(net, range(9), 2e-5)


@pytest.mark.parametrize(("size", "centered"), [(50, False), (50, True), (10, False)])
def test_norm_bias_and_residual_at_an_awkward_width(isa, size, centered, rng, tensors):
    t = tensors(x=rng.normal(1, 2, (20, 50)), w=rng.normal(size=(50, 50)))
    norm = Norm(floats(rng, size), 1e-5, floats(rng, size) if centered else None, centered)
    linear = Linear(t.w, floats(rng, 50), 0.7)

    def forward(ops):
        x = ops.embed(t.x)
        return ops.project_onto(x, ops.normalize(x, norm), linear)

    assert_agrees(network(forward), range(20), 1e-5)


@pytest.mark.parametrize(("size", "pairs"), [(64, 32), (64, 8), (20, 10), (96, 36)])
@pytest.mark.parametrize("adjacent", [True, False])
def test_rotation(isa, size, pairs, adjacent, rng, tensors):
    t = tensors(x=rng.normal(size=(8, 3 * size)))
    usual, long = rng.uniform(0, 1, (2, pairs)).astype(np.float32)
    rope = Rope(size, usual, 1.2, adjacent, long, growth=0.1, growth_period=100)
    net = network(lambda ops: ops.rotate(ops.embed(t.x), rope))
    for stretched in False, True:
        assert_agrees(net, np.arange(300) % 8, 1e-5, Traits(stretched=stretched))


def attention(rng, tensors, layer, group, sinks=None):
    queries, keys = layer.heads * group * layer.key_size, layer.heads * layer.key_size
    widths = {"q": queries, "k": keys, "v": layer.heads * layer.value_size}
    t = tensors(**{name: rng.normal(size=(290, width)) for name, width in widths.items()})

    def forward(ops):
        fresh = ops.embed(t.k), ops.embed(t.v)
        return ops.attend(ops.embed(t.q), fresh, layer, 2 * layer.key_size**-0.5, sinks)

    return network(forward)


@pytest.mark.parametrize(
    ("heads", "group", "size"), [(2, 1, 64), (1, 7, 128), (3, 2, 80), (1, 16, 20)]
)
@pytest.mark.parametrize(
    ("keys", "values", "tolerance"),
    [("f16", "f16", 1e-3), ("q8_0", "q8_0", 2e-2), ("f16", "q8_0", 1e-2)],
)
def test_attention(isa, heads, group, size, keys, values, tolerance, rng, tensors):
    net = attention(rng, tensors, PagedLayer(heads, size, size), group)
    assert_agrees(net, range(290), tolerance, cache_type_k=keys, cache_type_v=values)


@pytest.mark.parametrize("window", [0, 1, 20, 270])
@pytest.mark.parametrize("causal", [True, False])
def test_windows_and_sinks(isa, window, causal, rng, tensors):
    net = attention(rng, tensors, PagedLayer(2, 48, 32, window, causal), 3, floats(rng, 6))
    whole = assert_agrees(net, range(290), 1e-3)
    if causal:
        assert_same_in_chunks(net, range(290), whole)


def test_the_widest_head(isa, rng, tensors):
    assert_agrees(attention(rng, tensors, PagedLayer(1, 576, 512), 5), range(40), 1e-3)


@pytest.mark.parametrize("format_name", ["F16", "Q8_0", "Q4_K", "Q6_K", "MXFP4", "IQ2_S"])
@pytest.mark.parametrize("sigmoid", [False, True])
def test_experts(isa, format_name, sigmoid, rng, tensors):
    data, kind = random_weights(rng, 12 * 43, 256, format_name)
    t = tensors(
        x=exact_inputs(rng, 60, 256), logits=floats(rng, 60, 12), w=(data.reshape(12, 43, -1), kind)
    )
    routing = Routing(3, floats(rng, 12), sigmoid, True, floats(rng, 12) / 9, 3, 2)
    linear = Linear(t.w, floats(rng, 12, 43))

    def forward(ops):
        routed = ops.route(ops.embed(t.x), ops.embed(t.logits), routing)
        return ops.combine(*ops.project(routed, linear))

    net = network(forward)
    assert_same_in_chunks(net, range(60), assert_agrees(net, range(60), 1e-5))


@pytest.mark.parametrize(("width", "taps"), [(64, 4), (1100, 4), (21, 2)])
def test_convolution(isa, width, taps, rng, tensors):
    t = tensors(x=floats(rng, 40, width), taps=floats(rng, width, taps))
    net = network(lambda ops: ops.convolve(ops.embed(t.x), t.taps))
    assert_same_in_chunks(net, range(40), assert_agrees(net, range(40), 1e-5), (1, 2, 7))


@pytest.mark.parametrize(("key_size", "value_size"), [(128, 128), (16, 16), (24, 40), (32, 100)])
def test_delta_rule(isa, key_size, value_size, rng, tensors):
    qkv = floats(rng, 70, 2 * 2 * key_size + 4 * value_size)
    t = tensors(qkv=qkv, decays=floats(rng, 70, 4), strengths=floats(rng, 70, 4))
    layer = DeltaLayer(key_size, value_size, [0, 1, 0, 1], -np.abs(floats(rng, 4)) / 4)
    net = network(lambda ops: ops.delta_rule(*map(ops.embed, vars(t).values()), layer))
    assert_same_in_chunks(net, range(70), assert_agrees(net, range(70), 2e-5))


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
        blocks = x.values.reshape(len(x.values), -1, GGML_QUANT_SIZES[weight.format][0])
        scales = np.abs(blocks).max(axis=-1, keepdims=True) / 127
        return x.like((np.round(blocks / scales) * scales).reshape(x.values.shape))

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
    backend.allocate(Capacity(2))
    with pytest.raises(ValueError, match=cause):
        backend.run(batch)


def test_an_instruction_set_that_the_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("STRETTO_ISA", "altivec")
    with pytest.raises(StrettoError, match=r"STRETTO_ISA=altivec.*portable"):
        chosen_instruction_set()
