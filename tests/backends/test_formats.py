"""Each format of weights and caches, in each instruction set, against the reference back end."""

from types import SimpleNamespace

import gguf
import numpy as np
import pytest
from support.models import all_logits, cpu, reference, write_gguf
from support.weights import (
    FORMATS,
    QUANTIZED_FORMATS,
    random_blocks,
    random_weights,
    weights_of_blocks,
)

from stretto.backends.ops import Linear
from stretto.weights.model_file import ModelFile

formats = pytest.mark.parametrize("format_name", FORMATS)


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
