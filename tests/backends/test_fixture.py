"""Both back ends against the logits of transformers."""

import numpy as np
from support.models import FIXTURE, TINY, all_logits, cpu, log_softmax, reference

from stretto.models import build_network
from stretto.weights.model_file import ModelFile

EXPECTED = np.load(FIXTURE / "expected.npz")


def error_of(backend):
    logits = all_logits(backend(build_network(ModelFile.open(TINY))), EXPECTED["tokens"])
    return np.abs(log_softmax(logits) - log_softmax(EXPECTED["logits"])).max()


def test_reference_matches_transformers():
    assert error_of(reference) < 0.002


def test_kernels_match_transformers(isa):
    assert error_of(cpu) < 0.084
