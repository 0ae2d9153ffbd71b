"""The seeded Whisper against transformers, on each back end."""

import json
import shutil

import numpy as np
import pytest
from support import whisper
from support.matching import EXACT, KERNELS, distance, weights, with_keys, with_tensors
from support.models import cpu, reference
from support.seeded import seeded_speech
from support.vision import encoded
from support.whisper import ROWS, expected

from stretto.core.batch import GIVEN, Batch, Capacity, Span, pages_for
from stretto.core.errors import ModelError
from stretto.core.media import Run, Tile
from stretto.engine.media import Media
from stretto.media.audio.spectrogram import padded_spectrogram
from stretto.models import build_network
from stretto.weights.convert import convert
from stretto.weights.model_file import ModelFile

PAGES = list(range(pages_for(ROWS + 48)))


def heard(kind):
    """A back end, and a window that it has encoded."""
    wiring = build_network(ModelFile.open(whisper.converted()))
    wiring.encoder.load((backend := kind(wiring)).stage)
    tile = Tile(padded_spectrogram(80, seeded_speech(4), 2 * ROWS))
    media = Media(((0, Run(tile, ROWS, columns=1)),), None)
    media.encoded[tile] = encoded(wiring.encoder, tile)
    backend.allocate(Capacity(len(PAGES)))
    return backend, media, media.encoded[tile]


def last_logits(backend, media, chunk=1000, tokens=None):
    tokens, rows = [GIVEN] * ROWS + (tokens or expected()["tokens"].tolist()), []
    for start in range(0, len(tokens), chunk):
        part = tokens[start : start + chunk]
        outputs = sum(token != GIVEN for token in part)
        backend.run(Batch([media.filled(Span(part, start, PAGES, outputs))]))
        rows += map(backend.logits, range(outputs))
    return np.stack(rows[-4:])


def test_the_reference_back_end():
    backend, media, rows = heard(reference)
    assert np.abs(rows[::25] - expected()["encoded"]).max() < 1e-4
    assert distance(last_logits(backend, media), expected()["logits"]) < EXACT


def test_the_kernels_give_the_same_bits_however_steps_are_cut(isa):
    backend, media, rows = heard(cpu)
    assert np.abs(rows[::25] - expected()["encoded"]).max() < 0.01
    whole = last_logits(backend, media)
    assert distance(whole, expected()["logits"]) < KERNELS
    for chunk in 1, 7, 125:
        assert np.array_equal(last_logits(backend, media, chunk), whole)


@pytest.mark.gpu
def test_the_gpu(gpu):
    backend, media, rows = heard(gpu)
    assert np.abs(rows[::25] - expected()["encoded"]).max() < 0.01
    assert distance(last_logits(backend, media, 125), expected()["logits"]) < KERNELS
    alone = last_logits(backend, media, tokens=[491, 20, 21])
    backend.run(Batch([Span([491, 30, 20, 21], ROWS, PAGES, 4, lag=ROWS, parents=[0, 0, 2])]))
    assert distance(np.array([backend.logits(row) for row in (0, 2, 3)]), alone) < KERNELS


def test_a_branch_of_a_draft_in_the_page_that_the_sound_shares(isa):
    backend, media, _ = heard(cpu)
    alone = last_logits(backend, media, tokens=[491, 20, 21, 22])
    last_logits(backend, media, tokens=[491, 5, 5, 5])
    backend.run(Batch([Span([491, 30, 20, 21], ROWS, PAGES, 4, lag=ROWS, parents=[0, 0, 2])]))
    assert np.array_equal([backend.logits(row) for row in (0, 2, 3)], alone[:3])
    backend.accept([3])
    backend.run(Batch([Span([22], ROWS + 3, PAGES, 1, lag=ROWS)]))
    assert np.array_equal(backend.logits(0), alone[3])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"context_length": 250}, "context_length is 250"),
        ({"audio.block_count": 1}, "the tensor 'a.blk.1"),
        ({"audio.num_mel_bins": 128}, "a.conv1d.1.weight has the shape"),
        ({"attention.head_count": 3}, "cannot have heads"),
    ],
)
def test_a_file_that_contradicts_itself(keys, cause):
    with pytest.raises(ModelError, match=cause):
        build_network(with_keys(ModelFile.open(whisper.converted()), keys))


def test_a_file_that_lacks_a_tensor(tmp_path):
    file = ModelFile.open(whisper.converted())
    tensors = weights(file) | {"blk.1.cross_attn_k.weight": None}
    with pytest.raises(ModelError, match=r"cross_attn_k\.weight is missing"):
        build_network(with_tensors(file, tensors, tmp_path))


def test_a_checkpoint_that_lacks_a_layer_of_its_encoder(tmp_path):
    path = shutil.copytree(whisper.checkpoint(), tmp_path / "hf") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"encoder_layers": 3}))
    with pytest.raises(ModelError, match=r"lacks the audio encoder's layers\.2"):
        convert(path.parent, tmp_path / "model.gguf", "f16", "whisper")
