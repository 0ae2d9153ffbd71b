"""Each format of weights and caches, in each instruction set, against the reference back end."""

import gguf
import numpy as np
import pytest
from support.kernels import assert_agrees, exact_inputs, network
from support.models import all_logits, cpu, reference
from support.weights import (
    FORMATS,
    QUANTIZED_FORMATS,
    random_blocks,
    random_weights,
    weights_of_blocks,
)

from stretto.backends.ops import Linear, PagedLayer
from stretto.core.batch import Batch, Span
from stretto.core.settings import CACHE_TYPES

formats = pytest.mark.parametrize("format_name", FORMATS)
caches = pytest.mark.parametrize("cache", CACHE_TYPES)


@formats
def test_product_is_right_and_the_same_for_every_token_count(isa, format_name, rng, tensors):
    t = tensors(x=exact_inputs(rng, 70, 768), w=random_weights(rng, 75, 768, format_name))
    net = network(lambda ops: ops.project(ops.embed(t.x), Linear(t.w))[0])
    assert_agrees(net, range(70), 1e-5)
    backend = cpu(net)
    together = all_logits(backend, range(70))
    for count in [*range(1, 18), 21, 25, 33]:
        assert all_logits(backend, range(count)).tobytes() == together[:count].tobytes()


@pytest.mark.parametrize("format_name", QUANTIZED_FORMATS)
@pytest.mark.parametrize("blocks", [1, 2, 5])
def test_hundreds_of_tokens_get_the_bits_of_a_few(isa, format_name, blocks, rng, tensors):
    """The counts lie around those at which the matrix unit takes over, and starts another tile."""
    columns = blocks * gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[format_name]][0]
    x = rng.normal(size=(257, columns))
    x[3, 5] = np.inf
    t = tensors(x=x, w=random_weights(rng, 37, columns, format_name))
    backend = cpu(network(lambda ops: ops.project(ops.embed(t.x), Linear(t.w))[0]))
    apart = all_logits(backend, range(257), chunk=6)
    for count in 24, 25, 32, 33, 79, 80, 84, 85, 256, 257:
        assert all_logits(backend, range(count)).tobytes() == apart[:count].tobytes()


@pytest.mark.parametrize("count", [1, 27, 81])
def test_formats_that_tile_differently_share_an_input(isa, count, rng, tensors):
    names = "Q4_1", "Q4_K", "F16", "Q8_0", "Q6_K"
    t = tensors(
        x=exact_inputs(rng, count, 256), **{n: random_weights(rng, 40, 256, n) for n in names}
    )
    linears = [Linear(getattr(t, name)) for name in names]
    for which in range(len(names)):
        net = network(lambda ops, which=which: ops.project(ops.embed(t.x), *linears)[which])
        assert_agrees(net, range(count), 1e-5)


@pytest.mark.parametrize("format_name", QUANTIZED_FORMATS)
def test_largest_codes_do_not_overflow(isa, format_name, rng, tensors):
    """Row n is the byte n throughout, and meets the largest inputs of its own signs."""
    blocks = random_blocks(rng, 512, 256, format_name)
    blocks[:] = (np.arange(512) % 256)[:, None, None]
    if format_name == "Q6_K":
        blocks[256:, :, 192:208] = 0x80
    data, kind = weights_of_blocks(rng, blocks, format_name, 1)
    signs = np.where(gguf.dequantize(data, kind) < 0, -1, 1)
    patterns = np.tile([[1, 1, 1, 1], [-1, -1, -1, -1], [1, 1, -1, -1]], 64)
    t = tensors(x=127 * np.concatenate([patterns, signs]), w=(data, kind))
    net = network(lambda ops: ops.project(ops.embed(t.x), Linear(t.w))[0])
    for tokens in [0], [1], [2], range(3), range(515):
        assert_agrees(net, tokens, 1e-5)


def test_every_exponent_of_mxfp4(isa, rng, tensors):
    """Up to the last with which all weights are finite."""
    blocks = random_blocks(rng, 253, 32, "MXFP4")[:, 0]
    blocks[:, 0] = np.arange(253)
    t = tensors(table=(blocks, gguf.GGMLQuantizationType.MXFP4))
    found = all_logits(cpu(network(lambda ops: ops.embed(t.table))), range(253))
    assert np.array_equal(found, t.table.to_floats())


@formats
def test_rows_of_a_packed_table(isa, format_name, rng, tensors):
    t = tensors(table=random_weights(rng, 37, 512, format_name))
    assert_agrees(network(lambda ops: ops.embed(t.table)), range(37), 1e-6)


def attention(t, layer, scale=1.0):
    return network(
        lambda ops: ops.attend(ops.embed(t.q), (ops.embed(t.k), ops.embed(t.v)), layer, scale)
    )


def as_cached(x, head_size, cache):
    """Each head, padded to whole blocks, through the gguf package's rounding."""
    kind, heads = gguf.GGMLQuantizationType[cache.upper()], x.reshape(-1, head_size)
    padded = np.pad(heads, [(0, 0), (0, -head_size % 32)]).astype(np.float32)
    if cache == "iq4_nl":
        rounded = as_iq4_nl(padded.reshape(-1, 32)).reshape(padded.shape)
    else:
        rounded = gguf.dequantize(gguf.quantize(padded, kind), kind)
    return rounded[:, :head_size].reshape(x.shape)


def as_iq4_nl(blocks):
    """The gguf package only reads this one: nearest steps, then a fit weighted by the squares."""
    steps = np.array(gguf.quants.IQ4_NL.kvalues)
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1).astype(float)
    chosen = steps[np.abs((blocks / extreme * steps[0])[..., None] - steps).argmin(-1)]
    weighted = blocks.astype(float) ** 2 * chosen
    scales = (weighted * blocks).sum(1) / (weighted * chosen).sum(1)
    return scales.astype(np.float16).astype(float)[:, None] * chosen


@pytest.mark.parametrize(("keys", "values"), [*zip(CACHE_TYPES, CACHE_TYPES[::-1], strict=True)])
@pytest.mark.parametrize(
    ("heads", "group", "size"), [(2, 1, 64), (2, 3, 80), (1, 16, 20), (1, 2, 8)]
)
def test_a_cache_errs_only_by_its_rounding(isa, keys, values, heads, group, size, rng, tensors):
    q, k, v = (rng.normal(size=(70, count * heads * size)) for count in (group, 1, 1))
    layer, scale = PagedLayer(heads, size, size), 2 * size**-0.5
    net = attention(tensors(q=q, k=k, v=v), layer, scale)
    backend = cpu(net, cache_type_k=keys, cache_type_v=values)
    found = all_logits(backend, range(70))
    for position in range(70):
        backend.run(Batch([Span([position], position, [2, 1, 0], 1)]))
        assert backend.logits(0).tobytes() == found[position].tobytes()

    rounded = tensors(q=q, k=as_cached(k, size, keys), v=as_cached(v, size, values))
    expected = all_logits(reference(attention(rounded, layer, scale)), range(70))
    assert np.abs(found - expected).max() < 1e-4


@caches
@pytest.mark.parametrize("huge", [np.inf, -np.inf, np.finfo(np.float32).max])
def test_a_masked_position_adds_exactly_zero(isa, cache, huge, rng, tensors):
    x = rng.normal(size=(7, 32))
    x[5], x[6, 3] = huge, huge
    net = attention(tensors(q=x, k=x, v=x), PagedLayer(1, 32, 32))
    backend = cpu(net, cache_type_k=cache, cache_type_v=cache)
    alone = all_logits(backend, range(5))
    assert all_logits(backend, range(7))[:5].tobytes() == alone.tobytes()


@caches
def test_a_cache_keeps_nan_for_its_own_sequence_only(isa, cache, rng, tensors):
    x, v = rng.normal(size=(2, 6, 32)).astype(np.float32)
    v.view(np.uint32)[5, 0] = 0x7FFFFFFF  # which rounding would carry over to zero
    backend = cpu(attention(tensors(q=x, k=x, v=v), PagedLayer(1, 32, 32)), cache_type_v=cache)
    clean = all_logits(backend, range(5))
    backend.run(Batch([Span([5] * 32, 0, [0], 1)]))
    assert np.isnan(backend.logits(0)[0])
    backend.run(Batch([Span(list(range(5)), 0, [0], 5)]))
    assert backend.logits(4).tobytes() == clean[4].tobytes()


@caches
def test_size_of_a_cache(cache, rng, tensors):
    block, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[cache.upper()]]
    bits = 8 * block_bytes / block
    x = rng.normal(size=(1, 128))
    net = attention(tensors(q=x, k=x, v=x), PagedLayer(2, 64, 64))
    size = cpu(net, cache_type_k=cache, cache_type_v=cache).layout.page_bytes
    assert size == cpu(net).layout.page_bytes * bits / 16
