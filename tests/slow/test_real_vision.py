"""Real SmolVLM on photographs, against transformers' answers, and on a film of them."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.pictures import filmed

from stretto import LLM

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[1] / "fixtures/real"
RECORD = json.loads((FOLDER / "answers.json").read_text())


@pytest.fixture(scope="module")
def model():
    with LLM(f"{RECORD['model']}:F16", cache_disk=0) as loaded:
        yield loaded


def answer(model, kind, source, question):
    content = [{"type": kind, kind: source}, {"type": "text", "text": question}]
    messages = [{"role": "user", "content": content}]
    return model.chat(messages, temperature=0, max_tokens=RECORD["length"])


@pytest.mark.parametrize("name", RECORD["answers"])
def test_a_photograph(model, name):
    reply = answer(model, "image", FOLDER / name, RECORD["question"])
    assert {"prompt_tokens": reply.prompt_tokens, "tokens": reply.tokens} == RECORD["answers"][name]
    again = answer(model, "image", FOLDER / name, "Which colour is the commonest?")
    assert again.prompt_tokens - again.cached_tokens < 16


def test_a_pan_across_a_photograph(model):
    pixels = np.asarray(Image.open(FOLDER / "cat.jpg"))
    frames = (np.ascontiguousarray(pixels[:, step : step + 400]) for step in range(0, 48, 2))
    film = filmed(frames, 8, "mp4", "mpeg4").read()
    assert "cat" in answer(model, "video", film, "Describe this video.").text.lower()
