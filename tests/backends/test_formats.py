"""Each format of weights and caches, in each instruction set, against the reference back end."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.models import all_logits, cpu, reference, write_gguf
from support.weights import FORMATS, random_weights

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
def test_product_for_every_token_count(isa, format_name, rng, tensors):
    t = tensors(x=exact_inputs(rng, 70, 768), w=random_weights(rng, 75, 768, format_name))
    net = network(lambda ops: ops.project(ops.embed(t.x), Linear(t.w))[0])
    for count in [*range(1, 18), 33, 70]:
        assert_agrees(net, range(count), 1e-5)


@pytest.mark.parametrize("format_name", FORMATS[3:])
@pytest.mark.parametrize("count", [3, 48])
def test_largest_codes_do_not_overflow(isa, format_name, count, rng, tensors):
    data, kind = random_weights(rng, 4, 256, format_name)
    blocks = data.reshape(4, 1 if format_name.endswith("K") else 8, -1)
    halves = {"Q6_K": slice(208, 210)}.get(
        format_name, slice(0, 4 if format_name[-1] in "1K" else 2)
    )
    scales = blocks[..., halves].copy()
    blocks[:] = np.array([0x00, 0xFF, 0x80, 0x7F])[:, None, None]
    blocks[..., halves] = scales
    if format_name == "Q6_K":
        blocks[..., 192:208] = 0x80
    signs = np.array([[1, 1, 1, 1], [-1, -1, -1, -1], [1, 1, -1, -1]])
    t = tensors(x=127 * np.tile(signs, 64), w=(data, kind))
    net = network(lambda ops: ops.project(ops.embed(t.x), Linear(t.w))[0])
    assert_agrees(net, np.arange(count) % 3, 1e-5)


@formats
def test_rows_of_a_packed_table(isa, format_name, rng, tensors):
    t = tensors(table=random_weights(rng, 37, 512, format_name))
    assert_agrees(network(lambda ops: ops.embed(t.table)), range(37), 1e-6)
