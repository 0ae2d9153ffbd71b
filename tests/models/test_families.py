"""Each family's seeded fixture, through our converter, against transformers."""

import numpy as np
import pytest
from support import voxtral_realtime, whisper
from support.fixtures import ENCODERS, TEXT, expected
from support.matching import EXACT, KERNELS, distance, error, hidden_states, logits_of, opened
from support.models import FIXTURE, TINY, all_logits, cpu, reference
from support.speech import write_soprano
from support.vision import VISION, language

from stretto.core.batch import Traits
from stretto.models import FAMILIES, build_network
from stretto.models.blocks.rope import short_context
from stretto.weights.convert import convert
from stretto.weights.model_file import ModelFile

MXFP4 = 0.18  # its kernel rounds activations to 8 bits; this is twice llama.cpp's error


def test_every_family_has_a_fixture(tmp_path):
    convert(write_soprano(tmp_path / "soprano"), soprano := tmp_path / "s.gguf", "f16", "soprano")
    paths = [*map(language, VISION), whisper.converted(), voxtral_realtime.converted(), soprano]
    files = [*map(opened, [*TEXT, *ENCODERS]), *map(ModelFile.open, paths)]
    assert {file.metadata["general.architecture"] for file in files} == set(FAMILIES)


@pytest.mark.parametrize("chunk", [None, 13])
@pytest.mark.parametrize("name", TEXT)
def test_the_reference_matches(name, chunk):
    assert error(opened(name), name, chunk=chunk) < EXACT


@pytest.mark.parametrize("name", ["mistral", "qwen3next", "deepseek2"])
def test_the_reference_matches_token_by_token(name):
    assert error(opened(name), name, chunk=1) < EXACT


@pytest.mark.parametrize("name", TEXT)
def test_the_kernels_match_with_the_same_bits_in_any_chunks(name, isa):
    arrays, backend = expected(name), cpu(build_network(opened(name)), threads=1)
    whole = all_logits(backend, arrays["tokens"])
    bound = MXFP4 if name.endswith("mxfp4") else KERNELS
    assert distance(whole[arrays["rows"]], arrays["logits"]) < bound
    for chunk in 13, 1:
        assert np.array_equal(all_logits(backend, arrays["tokens"], chunk=chunk), whole)


@pytest.mark.gpu
@pytest.mark.parametrize("name", TEXT)
def test_the_gpu_matches(name, gpu):
    assert error(opened(name), name, gpu, chunk=70) < KERNELS


def test_llama_matches_from_llama_cpps_file(isa):
    arrays, network = np.load(FIXTURE / "expected.npz"), build_network(ModelFile.open(TINY))
    for backend, bound in (reference, EXACT), (cpu, 0.084):
        assert distance(all_logits(backend(network), arrays["tokens"]), arrays["logits"]) < bound


def test_longrope_takes_its_long_factors_beyond_the_original_context(isa):
    arrays, network = expected("phi3"), build_network(opened("phi3"))
    assert len(arrays["tokens"]) <= short_context(network.source) < len(arrays["long_tokens"])
    for backend, bound in (reference, EXACT), (cpu, KERNELS):
        logits = all_logits(backend(network), arrays["long_tokens"], Traits(stretched=True), 50)
        assert distance(logits[-4:], arrays["long_logits"]) < bound


@pytest.mark.parametrize("name", ["mistral", "gemma3", "gemma4", "gpt-oss", "laguna"])
def test_a_window_that_covers_the_context_changes_nothing(name):
    file, tokens = opened(name), expected(name)["tokens"][:24]
    short = all_logits(reference(build_network(file, context=24)), tokens)
    assert distance(short, logits_of(file, name)[:24]) < 1e-4


def check_encoder(name, backend, bound):
    arrays, network = expected(name), build_network(opened(name))
    hidden = hidden_states(network, name, backend)
    assert np.abs(hidden[arrays["rows"]] - arrays["hidden"]).max() < bound
    pooled = hidden[0] if "xlm" in name or name == "bert-reranker" else hidden.mean(axis=0)
    pooled = hidden[-1] if name.startswith("qwen3") else pooled
    assert network.head.ranks == ("scores" in arrays)
    if network.head.ranks:
        assert network.head.classify(pooled) == pytest.approx(arrays["scores"], abs=bound)
    else:
        embedding = network.head.embed(pooled)
        assert len(embedding) == network.head.width
        embedding /= np.linalg.norm(embedding)
        assert embedding == pytest.approx(arrays["embedding"], abs=bound / 10)


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_matches_on_the_reference(name):
    check_encoder(name, reference, 1e-4)


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_matches_on_the_kernels(name, isa):
    check_encoder(name, cpu, 0.01)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_matches_on_the_gpu(name, gpu):
    check_encoder(name, gpu, 0.01)
