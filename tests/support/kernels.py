"""Networks of a few ops, and their comparison with the reference back end."""

from types import SimpleNamespace

import numpy as np

from support.models import PLAIN, all_logits, cpu, reference


def network(forward):
    return SimpleNamespace(forward=forward)


def assert_agrees(net, tokens, tolerance, traits=PLAIN, **settings):
    """The largest error, as a share of the largest value. Gives the kernels' result."""
    expected = all_logits(reference(net), tokens, traits)
    found = all_logits(cpu(net, **settings), tokens, traits)
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()
    return found


def assert_same_in_chunks(net, tokens, whole, chunks=(1, 7)):
    for threads, chunk in enumerate(chunks, start=2):
        assert all_logits(cpu(net, threads), tokens, chunk=chunk).tobytes() == whole.tobytes()


def exact_inputs(rng, rows, columns):
    """Activations that eight bits hold exactly, so that the product can be checked closely."""
    inputs = rng.integers(-127, 128, (rows, columns))
    inputs[:, ::32] = 127
    return inputs * rng.uniform(0.01, 1, (rows, 1))
