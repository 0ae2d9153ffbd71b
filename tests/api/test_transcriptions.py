"""The transcription routes and `stretto transcribe`, with the seeded Whisper."""

import http.client
import json
import re
import subprocess
import sys
import time

import openai
import pytest
from support import whisper
from support.models import TINY
from support.seeded import seeded_speech
from support.server import run_stretto, serving
from support.whisper import sound_file

LONG = sound_file(seeded_speech(12))
ROUTE = "/v1/audio/transcriptions"


@pytest.fixture(scope="module")
def server():
    with serving("-m", whisper.converted(), "-t", 1, "--metrics") as running:
        yield running


def transcribed(server, data=LONG, **fields):
    return server.openai.audio.transcriptions.create(file=("a.wav", data), model="any", **fields)


def test_every_format_says_the_same(server):
    verbose, plain = transcribed(server, response_format="verbose_json"), transcribed(server)
    assert verbose.text == plain.text == "".join(each.text for each in verbose.segments).lstrip()
    assert (verbose.duration, verbose.language in ("english", "french", "german")) == (12, True)
    assert plain.usage.total_tokens == plain.usage.input_tokens + plain.usage.output_tokens > 750
    assert transcribed(server, response_format="text") == f"{plain.text}\n"
    for kind, opening, comma in ("srt", "1\n", ","), ("vtt", "WEBVTT\n\n", "."):
        text = transcribed(server, response_format=kind)
        assert text.startswith(opening)
        times = re.findall(rf"^00:00:(\d\d){comma}(\d{{3}}) --> ", text, re.MULTILINE)
        assert [float(".".join(each)) for each in times] == [s.start for s in verbose.segments]


def test_a_stream_is_the_same_text(server):
    *deltas, done = transcribed(server, stream=True)
    assert len(deltas) > 2
    assert "".join(each.delta for each in deltas) == done.text == transcribed(server).text


def test_the_fields_take_effect(server):
    usual = transcribed(server, language="fr").text
    assert transcribed(server, language="French").text == usual
    assert transcribed(server, language="fr-CA").text == usual
    assert transcribed(server, language="de").text != usual
    assert transcribed(server, language="fr", prompt="Stretto").text != usual
    assert transcribed(server, language="fr", temperature=1).text != usual
    translated = server.http.post("/v1/audio/translations", files={"file": LONG})
    assert translated.json()["text"] != transcribed(server).text


def test_the_content_counts_and_not_the_name(server):
    flac = sound_file(seeded_speech(12), "flac", "flac")
    reply = server.http.post("/audio/transcriptions", files={"file": ("../a.mp3", flac)})
    assert reply.json()["text"] == transcribed(server).text


@pytest.mark.parametrize(
    ("data", "fields", "cause"),
    [
        (b"", {}, "file: the file is empty"),
        (b"not sound" * 99, {}, "file: the file is corrupt, or not WAV"),
        (LONG[:78], {}, "file: the audio is empty"),
        (LONG[:78], {"stream": True}, "file: the audio is empty"),
        (LONG, {"language": "xx"}, "language: 'xx' is not one of: de, en, fr"),
        (LONG, {"response_format": "mp3"}, "response_format: input should be 'json'"),
        (LONG, {"temperature": -1}, "temperature: "),
        (LONG, {"response_format": "srt", "stream": True}, "stream: it needs"),
        (LONG, {"timestamp_granularities": ["word"]}, "words have no times"),
    ],
    ids=range(9),
)
def test_a_mistake_names_its_cause(server, data, fields, cause):
    with pytest.raises(openai.BadRequestError) as refusal:
        transcribed(server, data, **fields)
    assert cause in refusal.value.body["message"]


def test_a_body_that_is_no_form(server):
    form = {"content-type": "multipart/form-data; boundary=b"}
    for options, cause in (
        ({"json": {}}, "expected multipart/form-data"),
        ({"content": b"nonsense", "headers": form}, "not a valid form"),
        ({"files": {"file": (None, "a.wav")}}, "expected a file"),
    ):
        reply = server.http.post(ROUTE, **options)
        assert (reply.status_code, cause in reply.text) == (400, True), reply.text


def test_too_large_a_file_is_refused_before_it_is_sent(server):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=30)
    connection.request("POST", ROUTE, headers={"content-length": str(2**33)})
    with connection.getresponse() as reply:
        assert (reply.status, b"limit of 4 GiB" in reply.read()) == (413, True)
    connection.close()


def test_a_caller_who_leaves_stops_the_work(server):
    def read():
        return re.search(r"prompt_tokens_total (\d\S*)", server.http.get("/metrics").text)[1]

    before, hour = float(read()), LONG[:74] + b"\xff" * 4 + LONG[78:] * 100
    with transcribed(server, hour, stream=True) as stream:
        next(stream)
    latest = None
    while latest != (latest := read()):
        time.sleep(0.3)
    assert float(latest) - before < 100 * 250


def test_it_writes_no_other_text(server):
    for route, body in (
        ("/completion", {"prompt": "Hello"}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "Hello"}]}),
        ("/v1/embeddings", {"input": "Hello"}),
    ):
        assert server.http.post(route, json=body).status_code == 501
    assert server.http.get("/props").json()["modalities"]["audio"]


def test_a_text_model_says_that_it_does_not_hear():
    with serving("-m", TINY, "-t", 1) as server:
        reply = server.http.post(ROUTE, files={"file": LONG})
    assert (reply.status_code, "does not hear" in reply.text) == (501, True)


def test_the_command(server, tmp_path):
    (path := tmp_path / "a meeting.wav").write_bytes(LONG)
    flags = "-m", whisper.converted(), "-t", 1, "-l", "de", "--format"
    result = run_stretto("transcribe", path, *flags, "json")
    assert json.loads(result.stdout)["text"] == transcribed(server, language="de").text
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as pipe:
        piped = run_stretto("transcribe", "/dev/stdin", *flags, "vtt", stdin=pipe.stdout)
    wanted = transcribed(server, language="de", response_format="vtt")
    assert re.findall(".* --> .*", piped.stdout) == re.findall(".* --> .*", wanted)
    missing = run_stretto("transcribe", tmp_path / "none.wav")
    assert (missing.returncode, "none.wav: it cannot be read" in missing.stderr) == (1, True)


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['av'] = None; import stretto.__main__"
    command = [sys.executable, "-c", code, "transcribe", "a.wav"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (result.returncode, "needs the extra `audio`: run" in result.stderr) == (1, True)
