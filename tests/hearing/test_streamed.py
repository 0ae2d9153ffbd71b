"""Voxtral Realtime in the step loop: files and live turns, alone and beside others."""

import queue
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, pairwise

import numpy as np
import pytest
from support.engines import running
from support.live import eventually
from support.seeded import seeded_speech
from support.voxtral_realtime import CONTROLS, POSITION, converted, expected, sound

from stretto import hearing
from stretto.core.errors import UnavailableError, UnsupportedError
from stretto.core.stop import Stop, StoppedError
from stretto.engine import engine, listening
from stretto.engine.loop import StepLoop
from stretto.hearing.phrases import Phrases
from stretto.hearing.transcript import Delta, Done, Failed, Segment, Task

PROMPT, DELAY = 38, 5


@pytest.fixture(scope="module")
def service():
    with running(converted(), parallel=3) as service:
        yield service


@pytest.fixture
def requests(monkeypatch):
    """For each request to the engine: its prompt, the frames that it got, and its tokens."""
    noted, listen = [], engine.Engine.listen

    def noting(self, request, sink):
        noted.append((request.prompt, frames := [], tokens := []))

        def receive(event):
            tokens.extend([event.id] if hasattr(event, "id") else [])
            sink(event)

        cancel, add = listen(self, request, receive)
        return engine.Intake(cancel, lambda more: (frames.extend(more), add(more)))

    monkeypatch.setattr(engine.Engine, "listen", noting)
    return noted


class Turn:
    def __init__(self, service):
        self.events = queue.SimpleQueue()
        self.utterance = hearing.utterance(service, Task(), self.events.put)
        self.hear = self.utterance.hear

    def finish(self):
        self.utterance.end()
        events = [self.events.get(timeout=60)]
        while not isinstance(events[-1], Done | Failed):
            events.append(self.events.get(timeout=60))
        return events


def whole(service, samples):
    return list(hearing.transcribe(service, [samples], Task(), Stop()))


def in_pieces(service, samples, sizes):
    turn, sizes = Turn(service), cycle(sizes)
    while len(samples):
        turn.hear(samples[: (size := next(sizes))])
        samples = samples[size:]
    return turn.finish()


def of_kind(kind, events):
    return [event for event in events if isinstance(event, kind)]


def await_tokens(requests, positions):
    """All that the model can write once so much sound has come."""
    eventually(lambda: sum(len(tokens) for *_, tokens in requests) == positions - DELAY - 1)


def test_a_file_gives_the_greedy_tokens_of_transformers(service, requests):
    arrays, events = expected(), whole(service, sound())
    [(prompt, _, tokens)] = requests
    assert (len(prompt), prompt + tokens) == (arrays["prompt"], arrays["tokens"].tolist())
    segments = of_kind(Segment, events)
    text = "".join(delta.text for delta in of_kind(Delta, events))
    assert text == "".join(each.text for each in segments) == str(arrays["text"]).lstrip()
    is_text = np.array(tokens) >= CONTROLS
    total = sum(each.avg_logprob * len(each.tokens) for each in segments)
    assert total == pytest.approx(arrays["logprobs"][PROMPT - 1 :][is_text].sum(), abs=0.05)
    assert events[-1] == Done("", 7.03, 88, is_text.sum())
    times = [0, *(time for each in segments for time in each[:2]), 7.03]
    assert times == sorted(times)


@pytest.mark.parametrize("sizes", [[320], [0, 1, 39, 1280, 7001], [10**6]])
def test_the_size_of_the_pieces_changes_no_bit(service, sizes):
    assert in_pieces(service, sound(), sizes) == whole(service, sound())


def test_streams_share_steps_and_change_no_bit_of_one_another(service):
    sounds = [seeded_speech(4 + seed, seed) for seed in range(5)]  # more than there are slots
    alone, totals = [whole(service, each) for each in sounds], service.engine.status.totals
    steps, spans = totals.steps, totals.spans
    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(lambda each: whole(service, each), sounds)) == alone
    assert totals.steps - steps < totals.spans - spans
    eventually(lambda: service.engine.load == (0, 0))
    assert service.engine.pages_in_use == 0  # so nothing is in the cache


def test_text_comes_with_the_sound_and_waiting_costs_no_step(service, requests, monkeypatch):
    turn = Turn(service)
    turn.hear(sound()[: 40 * POSITION])
    await_tokens(requests, 40)
    assert not turn.events.empty()
    loop = service.engine._loop
    eventually(lambda: not service.engine.between_steps(lambda: loop.busy).result())
    with monkeypatch.context() as patch:
        patch.setattr(StepLoop, "step", lambda self: pytest.fail("there was nothing to do"))
        for _ in range(20):
            service.engine.between_steps(int).result(60)
    alone = whole(service, sound())  # meanwhile
    turn.hear(sound()[40 * POSITION :])
    assert turn.finish() == alone


def test_a_silent_sender_gives_up_its_slot_and_goes_on_later(requests, monkeypatch):
    for module in engine, listening:
        monkeypatch.setattr(module, "PATIENCE", 0.01)
    with running(converted(), parallel=1) as service:
        turn = Turn(service)
        turn.hear(sound()[: 40 * POSITION])
        await_tokens(requests, 40)
        alone = whole(service, sound())
        turn.hear(sound()[40 * POSITION :])
        assert turn.finish() == alone
    assert len(requests) == 3


@pytest.mark.parametrize("positions", [1, 30])
def test_a_preempted_stream_loses_nothing(service, requests, positions):
    turn, scheduler = Turn(service), service.engine._scheduler
    turn.hear(sound()[: positions * POSITION])
    eventually(lambda: [each.computed for each in scheduler.running] == [31 + positions])
    service.engine.between_steps(lambda: scheduler.preempt(scheduler.running[0])).result()
    turn.hear(sound()[positions * POSITION :])
    events = turn.finish()
    assert len(requests) == 2
    assert events == whole(service, sound())


def test_a_full_context_goes_on_from_the_last_sound_and_its_tokens(service, requests):
    samples = seeded_speech(12)
    whole(service, samples)
    all_frames = np.stack(requests.pop()[1])
    with running(converted(), context=96) as short:
        assert whole(short, samples)[-1].seconds == 12
    assert len(requests) > 3
    all_tokens = requests[0][0] + [token for *_, tokens in requests for token in tokens]
    assert len(all_tokens) == len(all_frames) + 1  # one for each position: none lost or doubled
    first = 32
    for (_, _, before), (prompt, frames, _) in pairwise(requests):
        first += len(before) + (PROMPT - 64 if before is requests[0][2] else 0)
        assert prompt == all_tokens[:32] + all_tokens[first : first + 32]
        wanted = np.concatenate([all_frames[:32], all_frames[first:]])
        assert np.array_equal(frames, wanted[: len(frames)])


def test_memory_is_flat_and_a_fast_sender_is_held_back():
    second, sizes = seeded_speech(1), []
    with running(converted(), context=400) as service:
        utterance = hearing.utterance(service, Task(), lambda event: None)
        tracemalloc.start()
        try:
            for _ in range(75):
                utterance.hear(second)
                sizes.append(tracemalloc.get_traced_memory()[0])
        finally:
            tracemalloc.stop()
    # To keep the frames of those 25 s would take 1.3 MB.
    assert min(sizes[60:]) - min(sizes[35:50]) < 400_000


def test_stopping_frees_the_slot_and_the_thread_that_waits(service):
    stop, release = Stop(), threading.Event()
    service.engine.between_steps(lambda: release.wait(60))
    events = hearing.transcribe(service, [seeded_speech(20)], Task(), stop)
    with ThreadPoolExecutor(1) as pool:
        listed = pool.submit(list, events)
        eventually(lambda: service.engine._mailbox.qsize() > 5)
        stop.set()
        assert isinstance(listed.exception(60), StoppedError)
    release.set()
    assert service.engine.between_steps(lambda: service.engine.load).result() == (0, 0)


def test_closing_the_model_ends_its_turns():
    with running(converted()) as service:
        turn = Turn(service)
        turn.hear(sound()[:POSITION])
    assert isinstance(turn.finish()[-1].error, UnavailableError)
    with pytest.raises(UnavailableError):
        whole(service, sound())


def test_what_it_cannot_do_is_refused_at_once(service):
    assert whole(service, sound()[:0]) == [Done("", 0, 0, 0)]
    with pytest.raises(UnsupportedError, match="does not translate"):
        hearing.transcribe(service, [], Task(translates=True), Stop())
    with running(converted(), context=64) as short, pytest.raises(UnsupportedError, match="-c 76"):
        hearing.transcribe(short, [], Task(), Stop())


def segments_of(*timed):
    phrases = Phrases(0)
    events = [each for time, piece in timed for each in phrases.add(50, piece, -1, time)]
    events += phrases.finish()
    segments = of_kind(Segment, events)
    assert "".join(each.text for each in of_kind(Delta, events)) == "".join(s[2] for s in segments)
    return [each[:3] for each in segments]


def test_segments_end_with_a_sentence_or_a_pause():
    first = (
        (1, b" It"),
        (1.2, b" is 3."),
        (1.3, b"5"),
        (1.4, b"."),
        (1.6, b" Caf\xc3"),
        (2, b"\xa9"),
    )
    assert segments_of(*first, (2.5, b""), (3, b""), (5, b" so")) == [
        (0.6, 1.4, "It is 3.5."),
        (1.4, 2, " Café"),
        (4.6, 5, " so"),
    ]


@pytest.mark.parametrize(("piece", "seconds"), [(b" word", 20), ("字".encode(), 30)])
def test_no_segment_grows_for_ever(piece, seconds):
    segments = segments_of(*((time / 2, piece) for time in range(200)))
    assert all(seconds - 1 < end - start <= seconds for start, end, _ in segments[:-1])
    assert len(segments) > 3
