"""Runs a fixture's file, or a variant of it, and measures how far it is from transformers."""

from dataclasses import replace

import numpy as np

from stretto.core.batch import NEVER, Traits
from stretto.models import build_network
from stretto.weights.model_file import ModelFile
from support.fixtures import converted, expected
from support.models import PLAIN, all_logits, log_softmax, reference, run_alone, write_gguf

EXACT = 0.002  # for the reference back end
KERNELS = 0.04  # they keep keys and values in f16


def opened(name):
    return ModelFile.open(converted(name))


def with_keys(file, keys):
    """The keys are the family's own, without its prefix. None removes one."""
    family = file.metadata["general.architecture"]
    metadata = file.metadata | {f"{family}.{key}": value for key, value in keys.items()}
    return replace(file, metadata={k: v for k, v in metadata.items() if v is not None})


def weights(file):
    return {name: tensor.to_floats() for name, tensor in file.tensors.items()}


def with_tensors(file, tensors, folder):
    """The file with these tensors in place of all its own."""
    path = folder / f"variant-{len(list(folder.iterdir()))}.gguf"
    return replace(file, tensors=ModelFile.open(write_gguf(path, {}, tensors)).tensors)


def distance(logits, wanted):
    return np.abs(log_softmax(logits) - log_softmax(wanted)).max()


def logits_of(file, name, backend=reference, traits=PLAIN, adapters=(), chunk=None):
    network = build_network(file, adapters=adapters)
    return all_logits(backend(network), expected(name)["tokens"], traits, chunk)


def hidden_states(network, name, backend=reference):
    arrays, backend = expected(name), backend(network)
    traits = Traits(embeds=True, second_segment=int(arrays.get("second_segment", NEVER)))
    (rows,) = run_alone(backend, arrays["tokens"], traits)
    return backend.hidden(0, rows)


def error(file, name, backend=reference, **options):
    """The largest in log-probability or, for an encoder, in the hidden states."""
    arrays = expected(name)
    if "hidden" in arrays:
        hidden = hidden_states(build_network(file), name, backend)
        return np.abs(hidden[arrays["rows"]] - arrays["hidden"]).max()
    return distance(logits_of(file, name, backend, **options)[arrays["rows"]], arrays["logits"])
