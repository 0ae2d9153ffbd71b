"""The seeded fixture of each family: as a checkpoint, as a GGUF, and what it must give."""

import atexit
import json
import re
import shutil
import tempfile
import zlib
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

from stretto.weights.convert import convert
from support import tokenizers
from support.seeded import FAMILIES, HEAD_FOLDERS, write_head, write_weights

ENCODERS = [
    *["bert", "bert-reranker", "xlm-roberta", "xlm-roberta-reranker", "nomic-bert"],
    *["embeddinggemma", "qwen3-embedding", "qwen3-reranker"],
]
LORAS = {path.name: path.name.removesuffix("-lora") for path in sorted(FAMILIES.glob("*-lora"))}
TEXT = sorted({path.name for path in FAMILIES.iterdir()} - {*ENCODERS, *LORAS})

_LLAMA = FAMILIES.parent / "llama" / "hf"


@cache
def checkpoint(name):
    """A Hugging Face folder, a head's, or for one of LORAS PEFT's. Copy it before changing it."""
    is_head = (HEAD_FOLDERS / name).is_dir()
    folder = (write_head if is_head else write_weights)(name, scratch() / name)
    if name not in LORAS and (name.endswith("-mtp") or not is_head):
        content, config = _tokenizer(name)
        tokenizers.save(folder, content, **config)
    return folder


@cache
def converted(name):
    path = scratch() / f"{name}.gguf"
    convert(checkpoint(name), path, "bf16", name)
    return path


@cache
def expected(name):
    with np.load(FAMILIES / name / "expected.npz") as arrays:
        return dict(arrays)


def fingerprints(file):
    """A number for each kind of tensor, which changes with any name, shape or value."""
    sums = Counter()
    for name, tensor in sorted(file.tensors.items()):
        values = tensor.to_floats().squeeze()
        rng = np.random.RandomState(zlib.crc32(f"{name} {values.shape}".encode()))
        kind = re.sub(r"^blk\.\d+\.", "", name)
        sums[kind] += float(np.arcsinh(values.ravel()) @ rng.uniform(-1, 1, values.size))
    return dict(sums)


@cache
def scratch():
    folder = tempfile.mkdtemp(prefix="stretto-fixtures-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _tokenizer(name):
    if name.startswith("xlm-roberta"):
        roles = {"bos": "<s>", "cls": "<s>", "eos": "</s>", "sep": "</s>"}
        roles |= {"pad": "<pad>", "unk": "<unk>"}
        return tokenizers.unigram(), {f"{role}_token": text for role, text in roles.items()}
    if "bert" in name:
        roles = "pad", "unk", "cls", "sep"
        return tokenizers.wordpiece(), {f"{role}_token": f"[{role.upper()}]" for role in roles}
    content, config = (
        json.loads((_LLAMA / file).read_text())
        for file in ("tokenizer.json", "tokenizer_config.json")
    )
    if name == "qwen3-reranker":  # its two answers take the place of the last two merges
        model = content["model"]
        model["vocab"] = {text: id_ for text, id_ in model["vocab"].items() if id_ < 488}
        model["vocab"] |= {"yes": 488, "no": 489}
        del model["merges"][-2:]
    return content, config
