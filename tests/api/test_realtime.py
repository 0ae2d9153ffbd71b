"""The events of a live session, over a real socket. A stand-in hears notes as words."""

import base64
import json
import socket
import threading
import tracemalloc
from contextlib import suppress

import av
import numpy as np
import pytest
from support.live import (
    TEXT,
    Listener,
    eventually,
    pcm,
    refusal,
    session,
    silence,
    socket_to,
    sung,
)
from support.scripted import scripted_server
from websockets.exceptions import ConnectionClosed

from stretto import hearing
from stretto.api.audio.realtime import route, turns
from stretto.api.audio.realtime.formats import G711
from stretto.core.errors import UnavailableError
from stretto.media.audio.spectrogram import RATE

BUFFER = "input_audio_buffer."


@pytest.fixture(scope="module")
def server():
    with scripted_server(max_queue=0) as server:
        yield server


def threads_of_sessions():
    names = "stretto-session", "stretto-passes"
    return [each for each in threading.enumerate() if each.name.startswith(names)]


@pytest.fixture
def model(monkeypatch):
    listener = Listener()
    monkeypatch.setattr(hearing, "transcriber", lambda service: listener)
    yield listener
    eventually(lambda: not threads_of_sessions())


@pytest.fixture
def client(server, model):
    with session(server) as client:
        yield client


def spoken(*texts):
    return np.concatenate([part for text in texts for part in (silence(0.9), sung(text))])


def test_turns_are_found_and_told_in_order(client):
    client.append(pcm(np.concatenate([spoken("do re mi", "fa so"), silence(1)])))
    events = client.until("conversation.item.done") + client.until("conversation.item.done")
    items = {}
    for event in events:
        own = items.setdefault(event.get("item_id") or event["item"]["id"], {})
        own.setdefault(event["type"].rpartition(".")[2], []).append(event)
    expected = [("do re mi", 1000, 2400), ("fa so", 3400, 4300)]
    for own, previous, (text, start, end) in zip(items.values(), [None, *items], expected):  # noqa: B905
        kinds = [kind for kind in own if kind != "delta"]
        assert kinds == [
            "speech_started",
            "speech_stopped",
            "committed",
            "added",
            "completed",
            "done",
        ]
        assert own["speech_started"][0]["audio_start_ms"] == pytest.approx(start - 300, abs=60)
        assert own["speech_stopped"][0]["audio_end_ms"] == pytest.approx(end + 500, abs=80)
        assert own["committed"][0]["previous_item_id"] == previous
        assert "".join(event["delta"] for event in own["delta"]) == text
        assert own["completed"][0]["transcript"] == text
        assert own["done"][0]["item"]["content"][0]["transcript"] == text
    assert len(items) == 2
    assert len({event["event_id"] for event in events}) == len(events)


def test_the_final_pass_begins_before_the_silence_has_run_out(client, model):
    client.update(turn_detection={"type": "server_vad", "silence_duration_ms": 2000})
    client.append(pcm(np.concatenate([spoken("do"), silence(0.3)])))
    eventually(lambda: model.passes)
    client.append(pcm(silence(2)))
    assert client.transcript() == "do"
    assert len(model.passes) == 1


def test_a_longer_silence_joins_turns_and_the_prefix_can_be_set(client):
    detection = {"type": "server_vad", "silence_duration_ms": 1500, "prefix_padding_ms": 800}
    client.update(turn_detection=detection)
    client.append(pcm(np.concatenate([spoken("do", "re"), silence(2)])))
    assert client.next()["audio_start_ms"] == pytest.approx(200, abs=60)
    assert client.transcript() == "do re"


@pytest.mark.parametrize("size", [333, 10**6])
def test_the_client_may_commit_and_clear_in_pieces_of_any_size(client, size):
    assert client.update(turn_detection=None)["turn_detection"] is None
    client.append(pcm(sung("ti")), size)
    client.send(f"{BUFFER}clear")
    assert client.next()["type"] == f"{BUFFER}cleared"
    client.append(pcm(spoken("do", "re")), size)
    client.send(f"{BUFFER}commit")
    events = client.until(f"{TEXT}completed")
    assert not [event for event in events if "speech" in event["type"]]
    assert (events[-1]["transcript"], events[-1]["usage"]["seconds"]) == ("do re", 2.8)
    client.send(f"{BUFFER}commit", event_id="again")
    error = client.until("error")[-1]["error"]
    assert (error["code"], error["event_id"]) == ("input_audio_buffer_commit_empty", "again")


def test_a_commit_ends_speech_and_also_takes_what_the_detector_missed(client):
    client.append(pcm(spoken("do re")))
    client.send(f"{BUFFER}commit")
    assert client.transcript() == "do re"
    client.append(pcm(silence(2)))
    client.send(f"{BUFFER}commit")
    last = client.until(f"{TEXT}completed")[-1]
    assert (last["transcript"], last["usage"]["seconds"]) == ("", 2)


def test_detection_may_be_turned_off_and_on_within_a_turn(client):
    client.append(pcm(np.concatenate([spoken("do"), silence(0.3)])))
    client.update(turn_detection=None)
    client.append(pcm(spoken("re")))
    client.update(turn_detection={"type": "server_vad"})
    client.append(pcm(silence(1)))
    assert client.transcript() == "do re"


def g711(codec, samples):
    context = av.CodecContext.create(codec, "w")
    context.format, context.layout, context.sample_rate = "s16", "mono", 8000
    frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
    frame.sample_rate = 8000
    return b"".join(map(bytes, context.encode(frame)))


@pytest.mark.parametrize(
    ("kind", "codec"), [("audio/pcmu", "pcm_mulaw"), ("audio/pcma", "pcm_alaw")]
)
def test_g711(client, kind, codec):
    context = av.CodecContext.create(codec, "r")
    context.layout, context.sample_rate = "mono", 8000
    [frame] = context.decode(av.Packet(bytes(range(256))))
    assert np.array_equal(G711[kind] * 2**15, frame.to_ndarray()[0])
    assert client.update(format={"type": kind})["format"] == {"type": kind}
    samples = np.frombuffer(pcm(np.concatenate([spoken("la ti"), silence(1)]), 8000), "<i2")
    client.append(g711(codec, samples), 160)
    assert client.transcript() == "la ti"


def test_an_update_keeps_what_it_leaves_out_and_reaches_the_model(client, model):
    client.update(transcription={"language": "fr"}, turn_detection={"threshold": 0.6})
    now = client.update(
        transcription={"model": "whisper-1", "prompt": "Scales.", "keywords": ["do", "re"]},
        turn_detection={"type": "semantic_vad"},
    )
    assert now["transcription"]["model"] == "scripted.gguf"
    assert (now["turn_detection"]["type"], now["turn_detection"]["threshold"]) == (
        "server_vad",
        0.6,
    )
    client.append(pcm(np.concatenate([spoken("do"), silence(1)])))
    assert client.transcript() == "do"
    assert (model.tasks[-1].language, model.tasks[-1].prompt) == ("fr", "Scales. do, re")


def test_the_spelling_of_the_beta(server, model):
    with socket_to(server, "/realtime", additional_headers={"OpenAI-Beta": "realtime=v1"}) as ws:
        assert json.loads(ws.recv(60))["type"] == "transcription_session.created"
        update = {"input_audio_format": "pcm16", "turn_detection": None}
        ws.send(json.dumps({"type": "transcription_session.update", "session": update}))
        audio = base64.b64encode(pcm(sung("do"))).decode()
        ws.send(json.dumps({"type": f"{BUFFER}append", "audio": audio}))
        ws.send(json.dumps({"type": f"{BUFFER}commit"}))
        updated, _, created, _, completed = (json.loads(ws.recv(60)) for _ in range(5))
    assert updated["type"] == "transcription_session.updated"
    assert updated["session"].items() >= update.items()
    assert (created["type"], completed["transcript"]) == ("conversation.item.created", "do")


def updating(**given):
    return {"type": "session.update", "session": {"audio": {"input": given}}}


BAD_EVENTS = [
    (b"\0\1", "text message"),
    ("{", "not valid JSON"),
    ("[" * 10**5, "nested"),
    ("[]", "JSON object"),
    ({"type": ["x"]}, "session.update"),
    ({"type": "response.create"}, "not 'response.create'"),
    ({"type": f"{BUFFER}append"}, "audio: expected"),
    ({"type": f"{BUFFER}append", "audio": "a b"}, "base64"),
    ({"type": f"{BUFFER}append", "audio": "é"}, "base64"),
    ({"type": "session.update"}, "session: "),
    ({"type": "session.update", "session": {"type": "realtime"}}, "only transcribes"),
    (updating(format={"type": "audio/opus"}), "session.audio.input.format.type"),
    (updating(format={"rate": 1}), "24000"),
    (updating(turn_detection={"threshold": 2}), "threshold"),
    (updating(turn_detection={"prefix_padding_ms": 10**9}), "10000"),
    (updating(turn_detection=None, transcription={"language": "xx"}), "language"),
]


def test_a_bad_event_is_named_and_changes_nothing(client):
    for event, cause in BAD_EVENTS:
        client.socket.send(json.dumps(event) if isinstance(event, dict) else event)
        error = client.next()["error"]
        assert cause in error["message"]
        assert error["type"] == "invalid_request_error"
    client.append(pcm(np.concatenate([spoken("mi"), silence(1)])))
    assert client.transcript() == "mi"


def test_a_failure_ends_only_its_turn(client, model):
    model.failure = UnavailableError("no room")
    client.append(pcm(np.concatenate([spoken("do"), silence(1)])))
    assert client.until(f"{TEXT}failed")[-1]["error"]["message"] == "no room"
    model.failure = None
    client.append(pcm(np.concatenate([spoken("re"), silence(1)])))
    assert client.transcript() == "re"


def test_speech_whose_sender_stalls_is_committed(client, monkeypatch):
    client.append(pcm(spoken("do re")), 10**6)
    monkeypatch.setattr(route, "STALL_SECONDS", 0.05)
    client.update()
    assert client.transcript() == "do re"


def test_a_turn_has_a_greatest_length(client, monkeypatch):
    monkeypatch.setattr(turns, "LONGEST_TURN", RATE)
    client.update(turn_detection=None)
    client.append(pcm(sung("do re mi fa so")))
    assert [client.transcript(), client.transcript()] == ["do re", "mi fa"]


def test_a_message_has_a_greatest_size(client):
    with pytest.raises(ConnectionClosed) as closed:
        client.socket.send("x" * (16 * 2**20 + 1))
        client.next()
    assert closed.value.rcvd.code == 1009


def test_leaving_cancels_the_pass_that_the_session_waits_for(client, model):
    model.gate.clear()
    client.update(turn_detection=None)
    client.append(pcm(sung("do re " * 50)), 10**7)
    eventually(lambda: any(seconds > 15 for seconds, _ in model.passes))
    client.socket.close()
    eventually(lambda: all(stop.is_set for _, stop in model.passes))


def held_back(send):
    """Sends in a thread until that makes no headway. Returns the count of what it sent."""
    sent, before = [], -1

    def flood():
        with suppress(ConnectionClosed, OSError):
            while len(sent) < 10_000:
                sent.append(send())

    (sender := threading.Thread(target=flood)).start()
    while before < (before := len(sent)):
        sender.join(0.5)
    return before


def test_a_fast_sender_is_held_back_and_others_go_on(server, model):
    model.gate.clear()
    second = pcm(sung("do re"))
    with session(server) as fast:
        fast.update(turn_detection=None)
        assert held_back(lambda: fast.append(second, len(second))) < 1000
        with session(server) as other:
            assert other.update()["turn_detection"]
        fast.socket.socket.shutdown(socket.SHUT_RDWR)
        model.gate.set()


def test_a_client_that_does_not_read_is_held_back(server, model):
    with session(server, max_queue=1) as deaf:
        event = json.dumps(updating(transcription={"prompt": "x" * 8000}))
        assert held_back(lambda: deaf.socket.send(event)) < 10_000
        with session(server) as other:
            assert other.update()["turn_detection"]
        deaf.socket.socket.shutdown(socket.SHUT_RDWR)
        deaf.socket.socket.close()


@pytest.mark.slow
def test_memory_is_flat_in_an_endless_turn(client, model):
    client.update(turn_detection=None)
    minute, kept = pcm(np.concatenate([sung("do"), silence(59.5)])), []
    tracemalloc.start()
    try:
        for _ in range(4):
            client.append(minute, 48000)
            client.update()
            kept.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert max(kept) < 12 * 2**20  # four minutes of samples are 15 MiB


def test_a_model_that_cannot_hear_and_other_paths_are_refused(server):
    status, message = refusal(server)
    assert status == 501 and "does not hear" in message
    assert refusal(server, "/v1/chat/completions")[0] == 404
    assert server.http.get("/v1/realtime").status_code == 426
