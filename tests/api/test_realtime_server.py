"""Live sessions on the real command with the seeded Whisper: text, access, limits and shutdown."""

import base64
import io
import shutil
import signal
import socket
import ssl
import wave
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from support.live import TEXT, eventually, pcm, recorded, refusal, session
from support.server import connected, self_signed, serving
from support.whisper import converted
from websockets.exceptions import ConnectionClosed

from stretto.api.guard import Access
from stretto.api.listener import listening, url_of
from stretto.api.server import HttpServer
from stretto.api.site import Site

KEY = {"additional_headers": {"Authorization": "Bearer pear"}}


def whisper(*flags):
    return serving("-m", converted(), "-t", 1, *flags)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    flags = "--api-prefix", "/llm", "--api-key", "pear", "--cors-origins", "http://page.test"
    flags += "--path", tmp_path_factory.mktemp("public"), "-np", 2, "--max-queue", 1
    with whisper(*flags) as server:
        yield server


def test_the_sdk_gets_the_text_that_the_same_sound_gives_as_a_file(site):
    client, sound = site.openai.with_options(api_key="pear"), pcm(recorded("amiable"), 16000)
    given = {"format": {"type": "audio/pcm", "rate": 16000}, "turn_detection": None}
    with client.realtime.connect(model="any", websocket_connection_options={"proxy": None}) as live:
        live.session.update(session={"type": "transcription", "audio": {"input": given}})
        live.input_audio_buffer.append(audio=base64.b64encode(sound).decode())
        live.input_audio_buffer.commit()
        last = next(event for event in live if event.type in (f"{TEXT}completed", "error"))
    whole = client.audio.transcriptions.create(model="any", file=("a.wav", as_wav(sound)))
    assert last.transcript == whole.text != ""


def as_wav(data):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        writer.writeframes(data)
    return file.getvalue()


def test_a_language_that_the_model_lacks_is_refused_at_once(site):
    with session(site, **KEY) as client:
        client.send("session.update", session={"input_audio_transcription": {"language": "ja"}})
        assert "language" in client.next()["error"]["message"]


def test_a_key_comes_in_a_header_or_from_a_page_as_a_subprotocol(site):
    assert refusal(site)[0] == 401
    assert refusal(site, subprotocols=["realtime", "openai-insecure-api-key.fig"])[0] == 401
    offer = {"subprotocols": ["openai-insecure-api-key.pear", "realtime"]}
    with session(site, origin="http://page.test", **offer) as client:
        assert client.socket.subprotocol == "realtime"
    status, message = refusal(site, origin="http://other.test", **offer)
    assert status == 403 and "--cors-origins" in message


def test_a_handshake_that_is_not_ascii_is_refused(site):
    headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    headers |= {"Sec-WebSocket-Key": "A" * 22 + "==", "Sec-WebSocket-Protocol": "clé".encode()}
    assert site.http.get("/realtime", headers=headers).status_code == 400


def test_the_prefix_holds_and_the_log_has_a_line_with_no_key(site):
    with connected(site.url.removesuffix("/llm")) as outside:
        assert "--api-prefix" in refusal(outside, **KEY)[1]
    with session(site, path="/realtime?key=pear", **KEY):
        pass
    eventually(lambda: "WebSocket /llm/realtime 101 in " in "".join(site.log))
    assert "pear" not in "".join(site.log)


def test_sessions_are_limited_and_keep_no_call_out(site):
    with ExitStack() as sessions:
        for _ in range(3):
            sessions.enter_context(session(site, **KEY))
        status, message = refusal(site, **KEY)
        assert status == 429 and "--max-queue" in message
        file = "a.wav", as_wav(pcm(recorded("amiable"), 16000))
        client = site.openai.with_options(api_key="pear")
        assert client.audio.transcriptions.create(model="any", file=file).text


def test_a_server_that_is_loading_and_a_foreign_host_name():
    with (
        listening(["127.0.0.1"], 0, False) as listeners,
        HttpServer(listeners, Access(), Site(), None),
        connected(url_of(listeners[0], "", secure=False)) as server,
    ):
        assert refusal(server) == (503, "Loading model")
        own = socket.create_connection(("127.0.0.1", urlsplit(server.url).port))
        server.url = "http://box.test"
        assert "--allowed-hosts" in refusal(server, sock=own)[1]


def last_words(client):
    """The events that are left, and the code with which the server closes."""
    events = []
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            events.append(client.next())
    return events, closed.value.rcvd.code


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_sender_that_goes_silent_over_tls_gets_its_text_and_is_closed(tmp_path):
    key, certificate = self_signed(tmp_path)
    trusting = ssl.create_default_context(cafile=certificate)
    with (
        whisper("--ssl-key-file", key, "--ssl-cert-file", certificate, "-to", 2) as server,
        session(server, ssl=trusting) as client,
    ):
        client.append(pcm(recorded("amiable")))
        (*_, completed, _, error), code = last_words(client)
    assert completed["transcript"]
    assert "--timeout" in error["error"]["message"] and code == 1008


@pytest.mark.parametrize(
    ("number", "outcome", "status"),
    [(signal.SIGTERM, "completed", 0), (signal.SIGINT, "failed", 130)],
)
def test_sigterm_lets_the_open_turn_finish_and_ctrl_c_fails_it(number, outcome, status):
    with whisper() as server, session(server) as client, session(server) as idle:
        client.update(turn_detection=None)
        client.append(pcm(recorded("amiable")[:15000]))
        client.update()
        server.process.send_signal(number)
        events, code = last_words(client)
        assert f"{TEXT}{outcome}" in [event["type"] for event in events]
        assert events[-1]["error"]["type"] == "unavailable_error"
        assert code == last_words(idle)[1] == 1012
        assert server.process.wait(30) == status
