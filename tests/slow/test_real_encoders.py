"""Real embedders and a real reranker, against what sentence-transformers gives."""

import json
from pathlib import Path

import numpy as np
import pytest

from stretto import LLM

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[1] / "fixtures/real"
TEXTS = json.loads((FOLDER / "texts.json").read_text())
EXPECTED = np.load(FOLDER / "expected.npz")


@pytest.mark.parametrize("name", TEXTS["embedders"])
def test_embedder(name):
    with LLM(name) as model:
        cosines = (model.embed(TEXTS["documents"]) * EXPECTED[Path(name).name]).sum(axis=1)
    assert cosines.min() > 0.999


def test_reranker():
    with LLM(name := TEXTS["reranker"]) as model:
        scores = np.array([model.rerank(query, TEXTS["documents"]) for query in TEXTS["queries"]])
    wanted = EXPECTED[Path(name).name]
    assert scores == pytest.approx(wanted, abs=0.01)
    assert np.array_equal(scores.argsort(), wanted.argsort())
