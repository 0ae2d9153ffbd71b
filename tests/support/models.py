"""Model files for tests, and a short way to run them."""

import shutil
from pathlib import Path

import gguf
import numpy as np

from stretto.backends.cpu.backend import CpuBackend
from stretto.backends.reference import ReferenceBackend
from stretto.core.batch import Batch, Capacity, Span, Traits, pages_for
from stretto.core.settings import EngineSettings
from stretto.weights.model_file import ModelFile
from support.weights import random_weights

FIXTURE = Path(__file__).parents[1] / "fixtures" / "llama"
TINY = FIXTURE / "model.gguf"
PLAIN = Traits()


def write_gguf(path, metadata, tensors, **writer_options):
    """Tensors are float32 arrays or (data, format). A key whose value is None is left out."""
    metadata = dict(metadata)
    writer = gguf.GGUFWriter(path, metadata.pop("general.architecture", "llama"), **writer_options)
    for key, value in metadata.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        if tensor is not None:
            data, kind = tensor if isinstance(tensor, tuple) else (tensor.astype(np.float32), None)
            writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def tiny_variant(path, metadata=None, tensors=None, **writer_options):
    """The fixture with some keys and tensors changed."""
    tiny = ModelFile.open(TINY)
    weights = {name: tensor.to_floats() for name, tensor in tiny.tensors.items()}
    return write_gguf(
        path, tiny.metadata | (metadata or {}), weights | (tensors or {}), **writer_options
    )


def copy_checkpoint(folder):
    return Path(shutil.copytree(FIXTURE / "hf", folder))


def random_llama(path, formats, *, biases=False, blocks=2):
    """256 wide, with a tied head. Matrices take the given formats in turn."""
    rng, width, hidden = np.random.default_rng(0), 256, 512
    tiny = ModelFile.open(TINY).metadata
    metadata = {key: value for key, value in tiny.items() if key.startswith("tokenizer.")}
    parameters = {
        "block_count": blocks,
        "context_length": 1024,
        "embedding_length": width,
        "feed_forward_length": hidden,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    metadata |= {f"llama.{key}": value for key, value in parameters.items()}
    shapes, norms = {"token_embd": (512, width)}, ["output_norm"]
    for block in (f"blk.{index}" for index in range(blocks)):
        norms += [f"{block}.attn_norm", f"{block}.ffn_norm"]
        shapes |= {f"{block}.attn_{name}": (width, width) for name in ("q", "output")}
        shapes |= {f"{block}.attn_{name}": (width // 2, width) for name in "kv"}
        shapes |= {f"{block}.ffn_{name}": (hidden, width) for name in ("gate", "up")}
        shapes[f"{block}.ffn_down"] = width, hidden
    tensors = {f"{name}.weight": rng.uniform(0.5, 1.5, width) for name in norms}
    for index, (name, shape) in enumerate(shapes.items()):
        tensors[f"{name}.weight"] = random_weights(rng, *shape, formats[index % len(formats)])
        if biases and name != "token_embd":
            tensors[f"{name}.bias"] = rng.normal(0, 0.3, shape[0])
    return write_gguf(path, metadata, tensors)


def cpu(network, threads=2, **settings):
    return CpuBackend(network, EngineSettings(threads=threads, **settings))


def reference(network):
    return ReferenceBackend(network)


def run_alone(backend, tokens, traits=PLAIN, chunk=None):
    """Compute one sequence, `chunk` tokens a step. Yields each step's number of output rows."""
    tokens = [int(token) for token in tokens]
    pages, chunk = list(range(pages_for(len(tokens))))[::-1], chunk or len(tokens)
    backend.allocate(Capacity(len(pages), len(pages), 2))
    for step, start in enumerate(range(0, len(tokens), chunk)):
        part = tokens[start : start + chunk]
        backend.run(
            Batch([Span(part, start, pages, len(part), pages, 1 - step % 2, step % 2, traits)])
        )
        yield len(part)


def all_logits(backend, tokens, traits=PLAIN, chunk=None):
    steps = run_alone(backend, tokens, traits, chunk)
    return np.stack([backend.logits(row) for rows in steps for row in range(rows)])


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits.astype(np.float64), axis=-1, keepdims=True)
