"""Voxtral Realtime's encoder and language model against transformers, and its conversion."""

import json
import shutil
from itertools import cycle

import numpy as np
import pytest
from support.matching import EXACT, KERNELS, distance, with_keys
from support.models import cpu, reference
from support.voxtral_realtime import checkpoint, converted, expected, frames

from stretto.core.batch import GIVEN, Batch, Capacity, Given, Span, pages_for
from stretto.core.errors import ModelError
from stretto.models import build_network
from stretto.weights.convert import convert
from stretto.weights.convert.files import checkpoint_files, is_complete
from stretto.weights.model_file import ModelFile
from stretto.weights.tokenizer import Tokenizer


def loaded(make, streams=1):
    wiring = build_network(ModelFile.open(converted()))
    backend = make(wiring)
    wiring.listener.load(backend.stage, streams)
    return wiring.listener, backend


def encoded(listener, sizes):
    stream, rest, rows, sizes = listener.stream(0), frames(), [], cycle(sizes)
    while len(rest):
        rows += listener.encode([(stream, np.concatenate(rest[: (size := next(sizes))]))])
        rest = rest[size:]
    return np.concatenate(rows)


def assert_matches(make, rows_bound, logits_bound):
    arrays, (listener, backend) = expected(), loaded(make)
    rows = encoded(listener, [16, 1, 5])
    assert len(rows) * 4 > 2 * 32 * len(listener.stream(0).ring)  # its pages have been used again
    assert np.abs(rows - arrays["encoded"]).max() < rows_bound * arrays["encoded"].std()
    count, pages = len(rows), list(range(pages_for(len(rows))))
    given = Given(listener.inputs(arrays["tokens"][:-1].tolist(), rows))
    backend.allocate(Capacity(len(pages), len(pages)))
    backend.run(Batch([Span([GIVEN] * count, 0, pages, count, pages, given=given)]))
    logits = np.stack([backend.logits(row) for row in arrays["rows"]])
    assert distance(logits, arrays["logits"]) < logits_bound


def test_the_reference_matches_transformers():
    assert_matches(reference, 5e-5, EXACT)


def test_the_kernels_match_transformers(isa):
    assert_matches(cpu, 0.01, KERNELS)


@pytest.mark.gpu
@pytest.mark.slow
def test_the_gpu_matches_transformers(gpu):
    assert_matches(gpu, 0.01, KERNELS)


def test_no_bit_depends_on_the_pieces_or_on_other_streams(isa):
    listener, _ = loaded(cpu, streams=2)
    whole = encoded(listener, [16])
    assert encoded(listener, [1]).tobytes() == whole.tobytes()
    first, second, rows = listener.stream(0), listener.stream(1), []
    for position in frames():
        noise = np.random.default_rng(len(rows)).normal(size=(24, 128)).astype(np.float32)
        rows.append(listener.encode([(first, noise), (second, position)])[1])
    assert np.concatenate(rows).tobytes() == whole.tobytes()


def test_tekken_spells_as_mistral_common_does():
    tokenizer, arrays = Tokenizer(ModelFile.open(converted())), expected()
    assert tokenizer.encode(str(arrays["spelled"])) == arrays["spelling"].tolist()
    assert tokenizer.decode(arrays["spelling"].tolist()) == arrays["spelled"]
    assert (tokenizer.bos, tokenizer.eos, len(tokenizer)) == (1, 2, 384)


def test_only_what_is_read_of_the_real_repository_is_fetched():
    read = ["config.json", "tekken.json", "generation_config.json", "processor_config.json"]
    names = [*read, "model.safetensors", "consolidated.safetensors", "params.json"]
    assert checkpoint_files(names) == [*read, "model.safetensors"]
    assert is_complete(checkpoint())


@pytest.mark.parametrize(
    ("file", "keys", "value", "complaint"),
    [
        ("config.json", ["audio_length_per_tok"], 6, "audio_length_per_tok = 6"),
        ("config.json", ["audio_config", "hidden_act"], "relu", "audio_config.hidden_act"),
        ("config.json", ["audio_config", "num_hidden_layers"], 1, "encoder.layers.1"),
        ("tekken.json", ["audio", "sampling_rate"], 24000, "sampling_rate"),
        ("tekken.json", ["config", "pattern"], r"\w+", "pre-tokenizer"),
        ("tekken.json", ["config", "default_vocab_size"], 300, "300 tokens in tekken.json"),
        ("tekken.json", ["vocab"], "none", "vocab"),
    ],
)
def test_a_checkpoint_that_would_be_misread_is_refused(tmp_path, file, keys, value, complaint):
    folder = shutil.copytree(checkpoint(), tmp_path / "model")
    inner = content = json.loads((folder / file).read_text())
    for key in keys[:-1]:
        inner = inner[key]
    inner[keys[-1]] = value
    (folder / file).write_text(json.dumps(content))
    with pytest.raises(ModelError, match=complaint):
        convert(folder, tmp_path / "model.gguf", "f16", "model")


@pytest.mark.parametrize(
    ("key", "value", "complaint"),
    [
        ("audio.block_count", 1, "the tensor 'blk.1"),
        ("audio.block_count", 3, "is missing"),
        ("audio.num_mel_bins", 80, "conv1.weight has the shape"),
        ("audio.left_pad_tokens", 2**30, "above 1024"),
        ("audio.attention.sliding_window", 0, "sliding_window is 0"),
    ],
)
def test_a_corrupt_file_is_refused(key, value, complaint):
    with pytest.raises(ModelError, match=complaint):
        build_network(with_keys(ModelFile.open(converted()), {key: value}))
