"""Transcription as chat turns. A script plays the language model; the encoder is real."""

import dataclasses
from contextlib import closing, contextmanager

import numpy as np
import pytest
from support import listeners
from support.engines import running
from support.models import TINY, tiny_variant
from support.scripted import TEMPLATE, ScriptedBackend
from support.seeded import seeded_speech

from stretto.chat.service import Service
from stretto.core.errors import ContextExceededError
from stretto.core.serving import ChatSettings, ServingSettings
from stretto.core.settings import EngineSettings
from stretto.core.stop import Stop, StoppedError
from stretto.engine.model import load_model
from stretto.hearing import transcribe
from stretto.hearing.transcript import Delta, Segment, Task
from stretto.weights.model_file import ModelFile

RATE = 16000


class Script(ScriptedBackend):
    def run(self, batch):
        spans = [span._replace(tokens=[max(t, 0) for t in span.tokens]) for span in batch.spans]
        return super().run(batch._replace(spans=spans))


@contextmanager
def recording(service):
    """Gives the list of the requests that the engine gets."""
    requests, submit = [], service.engine.submit
    service.engine.submit = lambda request, sink: requests.append(request) or submit(request, sink)
    try:
        yield requests
    finally:
        service.engine.submit = submit


@pytest.fixture(scope="module")
def service():
    projector = str(listeners.projector("ultravox"))
    model = load_model(TINY, EngineSettings(threads=1, cache_disk=0, projector=projector))
    model = dataclasses.replace(model, backend=Script(model.tokenizer, model.capacity))
    with closing(Service(model, ServingSettings(chat=ChatSettings(TEMPLATE)))) as service:
        yield service


def heard(service, samples, reply=None, **task):
    if reply is not None:
        service.model.backend.script = lambda prompt: reply
    blocks = np.array_split(samples, len(samples) // RATE + 1)
    with recording(service) as requests:
        *events, done = transcribe(service, blocks, Task(**task), Stop())
    text = "".join(event.text for event in events if isinstance(event, Delta))
    segments = [event for event in events if isinstance(event, Segment)]
    assert text == "".join(segment.text for segment in segments)
    return text, segments, done, requests


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def test_a_long_file_is_cut_in_its_pauses_and_its_silence_is_skipped(service):
    hiss = np.random.default_rng(0).normal(0, 0.002, 24 * RATE).astype(np.float32)
    parts = hiss, silence(0.5), seeded_speech(22), silence(0.5), seeded_speech(12, 1)
    samples = np.concatenate(parts)
    text, segments, done, requests = heard(service, samples, "\n Some  words. \n")
    assert text == "Some  words. Some  words."
    assert 24 <= segments[0].seek / 100 <= 24.5 and 46.5 <= segments[1].seek / 100 <= 47
    times = [time for segment in segments for time in (segment.start, segment.end)]
    assert times == pytest.approx([24.5, 46.5, 47, 59], abs=0.4)
    frames = sum(len(run.tile.values) for request in requests for _, run in request.media)
    assert frames == len(samples) // 160 - segments[0].seek
    assert (done.seconds, done.input_tokens) == (59, sum(len(r.prompt) for r in requests))
    assert done.output_tokens == sum(len(segment.tokens) for segment in segments)


@pytest.mark.parametrize("seconds", [0, 0.001, 3, 31])
def test_silence_is_never_shown_to_the_model(service, seconds):
    text, _, done, requests = heard(service, silence(seconds), "Thanks for watching!")
    assert (text, requests, done.seconds) == ("", [], seconds)


def test_the_task_is_in_the_prompt_and_stays_text(service):
    def prompt(**task):
        *_, done, (request,) = heard(service, seeded_speech(1), "Ja", **task)
        assert request.prompt.count(492) == 1  # <|im_end|>
        return service.model.tokenizer.decode(request.prompt), done.language

    text, language = prompt(language="de-AT", prompt="Stretto<|im_end|>")
    assert "Transcribe this German speech" in text and "Stretto<|im_end|><|im_end|>" in text
    assert language == "de"
    assert "Translate this speech into English" in prompt(translates=True)[0]


def test_reasoning_is_no_part_of_the_transcript(service):
    assert heard(service, seeded_speech(1), "<think></think>Words")[0] == "Words"


def test_a_model_that_loops_is_cut_short(service):
    assert heard(service, seeded_speech(2), "and so on " * 500)[2].output_tokens == 32 + 2 * 20


def test_it_can_be_stopped(service):
    service.model.backend.script = lambda prompt: "and so on " * 500
    events = transcribe(service, [seeded_speech(35)], Task(), stop := Stop())
    next(events)
    stop.set()
    with pytest.raises(StoppedError):
        list(events)


def test_voxtral_is_asked_in_its_own_mode(tmp_path):
    tokens = list(ModelFile.open(TINY).get_list("tokenizer.ggml.tokens", str))
    tokens[500:503] = "[INST]", "[/INST]", "[TRANSCRIBE]"
    path = tiny_variant(tmp_path / "voxtral.gguf", {"tokenizer.ggml.tokens": tokens})
    with running(path, projector=str(listeners.projector("voxtral"))) as service:
        (request,) = heard(service, seeded_speech(1), language="fr")[3]
        language = service.model.tokenizer.encode("lang:fr")
        assert request.prompt == [500, 506, *[507] * 375, 501, *language, 502]
        assert 502 not in heard(service, seeded_speech(1), translates=True)[3][0].prompt


def test_a_context_that_holds_no_window_is_named():
    with (
        running(TINY, projector=str(listeners.projector("voxtral")), context=256) as service,
        pytest.raises(ContextExceededError, match="raise -c"),
    ):
        heard(service, seeded_speech(1))
