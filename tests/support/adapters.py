"""Random LoRA adapters and control vectors for any model."""

import numpy as np

from stretto.models import build_network
from stretto.weights.model_file import ModelFile
from support.models import write_gguf


def random_lora(path, base, seed=0, rank=4, metadata=None):
    """It changes every matrix that the model lets an adapter change."""
    file, rng, tensors = ModelFile.open(base), np.random.default_rng(seed), {}
    for name in sorted(build_network(file).source._adapted & file.tensors.keys()):
        *groups, rows, columns = (1, *file.tensors[name].shape)[
            -max(len(file.tensors[name].shape), 2) :
        ]
        shapes = (*groups, rank, columns), (*groups, rows, rank)
        if name == "token_embd.weight":
            shapes = (rows, rank), (columns, rank)
        for letter, shape in zip("ab", shapes, strict=True):
            tensors[f"{name}.lora_{letter}"] = rng.normal(0, 0.4 * shape[-1] ** -0.5, shape)
    keys = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": float(rank)}
    keys["general.architecture"] = file.metadata["general.architecture"]
    return write_gguf(path, keys | (metadata or {}), tensors)


def random_control_vector(path, base, seed=0):
    source, rng = build_network(ModelFile.open(base)).source, np.random.default_rng(seed)
    directions = {f"direction.{n}": rng.normal(size=source.width) for n in source.blocks[1:]}
    return write_gguf(path, {"general.architecture": "controlvector"}, directions)
