"""From image and video files to logits, against transformers' template, processor and model."""

import numpy as np
import pytest
from PIL import Image
from support import dialogues, vision
from support.attachments import encoded
from support.engines import ChatOptions, ask, running
from support.pictures import filmed, saved
from support.seeded import VISION_FOLDERS

from stretto.core.serving import ChatSettings, ServingSettings

TOLERANCE = 0.02  # pixels differ by rounding, and keys and values are f16


def as_sent(part):
    if (kind := part["type"]) == "text":
        return part
    pixels = part[kind]
    file = filmed(pixels, dialogues.RATE) if kind == "video" else saved(Image.fromarray(pixels))
    return {"type": f"{kind}_url", f"{kind}_url": {"url": encoded(file.getvalue())}}


def differences(name, expected):
    """For each dialogue: its tokens, and the largest error in a log-probability."""
    serving = ServingSettings(chat=ChatSettings(dialogues.template(name)))
    settings = {"projector": str(vision.projector(name)), "context": 4096, "batch": 50}
    options = {"max_tokens": 3, "n_probs": 20, "logit_bias": [[dialogues.WRITTEN[0], 100]]}
    with running(vision.language(name), serving=serving, **settings) as service:
        for case, messages in dialogues.dialogues(name).items():
            sent = [each | {"content": [*map(as_sent, each["content"])]} for each in messages]
            turn = service.chat.turn(ChatOptions.parse({"messages": sent}))
            answer = ask(service, turn.tokens, media=turn.media, **options)
            rows = zip(answer.bits, expected[f"{case}/logprobs"].tolist(), strict=True)
            errors = [abs(row[token] - ours) for (*_, best), row in rows for token, ours in best]
            yield case, turn.tokens, max(errors)


@pytest.mark.parametrize("name", vision.VISION)
def test_tokens_and_logits_are_those_of_transformers(name):
    with np.load(VISION_FOLDERS / name / "dialogues.npz") as expected:
        for case, tokens, error in differences(name, expected):
            assert tokens == expected[f"{case}/tokens"].tolist(), case
            assert error < TOLERANCE, case
