"""A token's logits are the same bits whatever its batch, chunks, threads, cache and preemption."""

import pytest
from support.models import all_logits, cpu, random_llama
from support.schedules import assert_same_bits
from support.weights import FORMATS

from stretto.backends.cpu.kernels import instruction_sets
from stretto.models import build_network
from stretto.weights.model_file import ModelFile

# A model has 15 matrices, which take these formats in turn.
MIXES = [FORMATS[start::4] for start in range(4)]


@pytest.mark.parametrize(
    ("formats", "cache"),
    [(["Q4_K"], "f16"), *zip(MIXES, ["f16", "bf16", "q8_0", "q4_0"], strict=True)],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_logits_never_change(isa, formats, cache, tmp_path):
    network = build_network(ModelFile.open(random_llama(tmp_path / "model.gguf", formats)))
    assert_same_bits(network, examples=10, cache_type_k=cache, cache_type_v=cache)


@pytest.mark.skipif("amx" not in instruction_sets(), reason="this CPU has no matrix unit")
@pytest.mark.parametrize("formats", MIXES, ids="+".join)
def test_the_matrix_unit_changes_no_bit(formats, tmp_path, monkeypatch):
    network = build_network(ModelFile.open(random_llama(tmp_path / "model.gguf", formats)))
    found = set()
    for isa in "amx", "avx512":
        monkeypatch.setenv("STRETTO_ISA", isa)
        found.add(all_logits(cpu(network), range(300)).tobytes())
    assert len(found) == 1
