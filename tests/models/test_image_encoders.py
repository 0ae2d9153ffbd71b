"""Each projector's seeded fixture, through our converter, against transformers."""

import numpy as np
import pytest
from support.matching import EXACT, KERNELS, distance
from support.models import cpu, reference
from support.vision import VISION, cases, encoded, language, projector

from stretto.core.batch import GIVEN, Batch, Capacity, Given, Span, pages_for
from stretto.models import build_network
from stretto.models.stages import chain
from stretto.models.vision import PROJECTORS, open_encoder
from stretto.weights.model_file import ModelFile

BOTH_WAYS = "gemma3", "gemma4-large"


def loaded(name, backend, **options):
    network = build_network(ModelFile.open(language(name)))
    backend = backend(network, **options)
    encoder = open_encoder(ModelFile.open(projector(name)), network.source)
    encoder.load(backend.stage)
    return encoder, backend


def embeddings(name, encoder, tiles):
    rows = [encoded(encoder, tile) for tile in tiles]
    assert [len(own) for own in rows] == [encoder.rows(tile) for tile in tiles]
    if name != "llava-next":
        return np.concatenate(rows)
    # An overview, and then a grid two tiles wide with a newline after each row of patches.
    newline, grids = rows[0][-1:], [own[:-1].reshape(4, 4, -1) for own in rows[1:]]
    pairs = zip(grids[::2], grids[1::2], strict=True)
    lines = [np.vstack([a[n], b[n], newline]) for a, b in pairs for n in range(4)]
    return np.vstack([rows[0][:-1], *lines])


def logits(name, backend, case, values):
    tokens = case["tokens"].tolist()
    sights = np.array([(0, position + 1) for position in range(len(tokens))], np.int32)
    image = case["tokens"] == GIVEN
    sights[image, 1] = tokens.index(GIVEN) + len(values)
    places = np.ascontiguousarray(case["places"], np.int32) if "places" in case else None
    given = Given(values, places, sights if name in BOTH_WAYS else None)
    pages = list(range(pages_for(len(tokens))))
    backend.allocate(Capacity(len(pages), len(pages), 2))
    backend.run(Batch([Span(tokens, 0, pages, len(tokens), pages, 1, 0, given=given)]))
    return np.stack([backend.logits(row) for row in case["rows"].tolist()])


def check(name, encoder, backend, relative_bound, bound):
    for title, case in cases(name).items():
        values, wanted = embeddings(name, encoder, case["tiles"]), case["embeddings"]
        assert values.shape == wanted.shape, title
        assert np.abs(values - wanted).max() < relative_bound * wanted.std(), title
        assert distance(logits(name, backend, case, values), case["logits"]) < bound, title


def test_every_projector_has_a_fixture():
    kinds = {ModelFile.open(projector(name)).metadata["clip.projector_type"] for name in VISION}
    assert kinds == set(PROJECTORS)


@pytest.mark.parametrize("name", VISION)
def test_the_reference_matches(name):
    check(name, *loaded(name, reference), 5e-5, EXACT)


@pytest.mark.parametrize("name", VISION)
def test_the_kernels_match(name, isa):
    check(name, *loaded(name, cpu), 0.01, KERNELS)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("name", VISION)
def test_the_gpu_matches(name, gpu):
    check(name, *loaded(name, gpu), 0.01, KERNELS)


@pytest.mark.parametrize("name", VISION)
def test_the_bits_are_the_same_for_any_chunks_and_threads(name, isa, monkeypatch):
    tiles = [case["tiles"][0] for case in cases(name).values()]
    encoder, _ = loaded(name, cpu, threads=1)
    whole = [encoded(encoder, tile) for tile in tiles]
    encoder, _ = loaded(name, cpu, threads=3)
    for rows in 7, 33:
        monkeypatch.setattr(chain, "CHUNK_ROWS", rows)
        for tile, wanted in zip(tiles[::-1], whole[::-1], strict=True):
            assert np.array_equal(encoded(encoder, tile), wanted)
