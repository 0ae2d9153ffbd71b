"""Fixtures with stored weights and llama.cpp's own files, which are kept beside the repository."""

from pathlib import Path

import numpy as np
import pytest
from support.matching import EXACT, distance
from support.models import all_logits, cpu, reference

from stretto.core.batch import AdapterUse, Traits
from stretto.models import build_network
from stretto.models.lora import Adapter
from stretto.weights.convert import convert
from stretto.weights.locate import locate_adapter
from stretto.weights.model_file import ModelFile

SHARED = Path(__file__).parents[3] / "shared/fixtures"
pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason=f"{SHARED} is absent")

# The kernels may be twice as far from transformers as llama.cpp is.
LLAMA_CPP_ERRORS = {
    "llama": 0.042,
    "qwen2": 0.058,
    "qwen3": 0.067,
    "qwen3moe": 0.027,
    "granitemoe": 0.019,
    "qwen35": 0.24,
    "qwen35moe": 0.062,
    "gemma3": 0.049,
    "gemma4": 0.1,
    "gemma4-moe": 0.044,
    "phi3": 0.065,
    "gpt-oss": 0.032,
    "gpt-oss-mxfp4": 0.091,
}
LORA_ERROR = 0.037


@pytest.fixture(
    scope="module",
    params=[(name, form) for name in LLAMA_CPP_ERRORS for form in ("model.gguf", "hf")],
    ids="/".join,
)
def case(request, tmp_path_factory):
    name, form = request.param
    path, arrays = SHARED / name / form, np.load(SHARED / name / "expected.npz")
    if form == "hf":
        convert(path, path := tmp_path_factory.mktemp(name) / "model.gguf", "bf16", name)
    # llama.cpp's files do not record that gpt-oss leaves the ends of YaRN's ramp unrounded.
    rounded = name.startswith("gpt-oss") and form == "model.gguf"
    wanted = arrays["logits_yarn_truncated" if rounded else "logits"]
    network = build_network(ModelFile.open(path))
    return name, lambda backend: distance(all_logits(backend(network), arrays["tokens"]), wanted)


def test_the_reference_matches(case):
    _, error_of = case
    assert error_of(reference) < EXACT


def test_the_kernels_match(case, isa):
    name, error_of = case
    assert error_of(cpu) < 2 * LLAMA_CPP_ERRORS[name]


@pytest.mark.parametrize("form", ["adapter.gguf", "hf"])
def test_the_adapter_matches(form, isa):
    base = ModelFile.open(SHARED / "llama/model.gguf")
    path = locate_adapter(str(SHARED / "llama-lora" / form), base)
    network = build_network(base, adapters=[Adapter(path, base)])
    arrays = np.load(SHARED / "llama-lora/expected.npz")
    for backend, bound in (reference(network), EXACT), (cpu(network), 2 * LORA_ERROR):
        for scale, wanted in (1, "logits"), (0.5, "logits_half"):
            logits = all_logits(backend, arrays["tokens"], Traits(adapters=(AdapterUse(0, scale),)))
            assert distance(logits, arrays[wanted]) < bound
