"""Sound in each dialect, through the real server and the SDKs."""

import numpy as np
import openai
import pytest
from support import listeners
from support.attachments import encoded, image, mp4, png, text
from support.chat import assistant, user
from support.listeners import audio, recorded, wav
from support.seeded import seeded_speech
from support.server import serving

QUESTION = text("What is it?")
GREEDY = {"temperature": 0, "ignore_eos": True}
MARKER = "<__media__>"


@pytest.fixture(scope="module")
def hearing(tmp_path_factory):
    """Gemma 4, which sees too. The folder is a checkpoint, so this converts its projector."""
    folder = tmp_path_factory.mktemp("media")
    (folder / "note.wav").write_bytes(wav())
    flags = "--media-path", folder, "--chat-template", "chatml", "-c", 1024, "-t", 1
    with serving("-m", listeners.checkpoint("gemma4"), *flags) as server:
        yield server


def chat(server, *messages):
    return server.openai.chat.completions.create(
        model="any", messages=messages, max_tokens=4, logprobs=True, extra_body=GREEDY
    )


def bits(server, *parts):
    return [each.logprob for each in chat(server, user(list(parts))).choices[0].logprobs.content]


def length(server, *parts):
    return chat(server, user(list(parts))).usage.prompt_tokens


def raw(server, prompt, *files):
    given = {"prompt_string": prompt, "multimodal_data": [*map(encoded, files)]}
    return server.http.post("/completion", json={"prompt": given, "n_predict": 4} | GREEDY)


def test_the_server_says_that_it_hears(hearing):
    assert hearing.http.get("/props").json()["modalities"] == dict.fromkeys(
        ("vision", "video", "audio"), True
    )


def test_every_source_gives_the_same_reply_and_another_sound_does_not(hearing):
    expected = bits(hearing, audio(), QUESTION)
    for url in f"data:audio/wav;base64,{encoded(wav())}", "file://note.wav":
        part = {"type": "audio_url", "audio_url": {"url": url}}
        assert bits(hearing, part, QUESTION) == expected
    assert bits(hearing, audio(wav(), claimed="mp3"), QUESTION) == expected
    assert bits(hearing, audio(1), QUESTION) != expected


@pytest.mark.parametrize(
    ("container", "codec", "rate"),
    [
        ("wav", "pcm_s16le", 8000),
        ("mp3", "mp3", 44100),
        ("flac", "flac", 22050),
        ("ogg", "libopus", 48000),
        ("ipod", "aac", 44100),
        ("webm", "libopus", 48000),
    ],
)
def test_any_container_is_read_whatever_the_format_claims(hearing, container, codec, rate):
    file = recorded(seeded_speech(2), container, codec, rate)
    tokens = length(hearing, audio(file), QUESTION) - length(hearing, QUESTION) - 2
    assert 50 <= tokens <= 52  # a codec may add a frame
    assert raw(hearing, MARKER, file).json()["tokens_evaluated"] == tokens + 2


def test_every_dialect_gives_the_same_prompt(hearing):
    messages = [user([audio(2), image(), QUESTION])]
    reply = chat(hearing, *messages)
    expected = reply.choices[0].message.content, reply.usage.prompt_tokens

    blocks = [
        {"type": kind, "source": {"type": "base64", "data": encoded(data)}}
        for kind, data in (("audio", wav(2)), ("image", png()))
    ]
    asked = {"model": "any", "messages": [user([*blocks, QUESTION])]}
    message = hearing.anthropic.messages.create(**asked, max_tokens=4, extra_body=GREEDY)
    counted = hearing.anthropic.messages.count_tokens(**asked)
    assert (message.content[0].text, counted.input_tokens) == expected

    picture = {"type": "input_image", "image_url": encoded(png())}
    items = [user([audio(2), picture, QUESTION | {"type": "input_text"}])]
    response = hearing.openai.responses.create(input=items, max_output_tokens=4, extra_body=GREEDY)
    assert (response.output_text, response.usage.input_tokens) == expected

    rendered = hearing.post("/apply-template", messages=messages)["prompt"]
    completion = raw(hearing, rendered, wav(2), png()).json()
    assert (completion["content"], completion["tokens_evaluated"]) == expected


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (lambda: b"", "expected a URL or base64"),
        (lambda: b"not a sound at all", "corrupt, or not WAV"),
        (lambda: png(), "corrupt, or not WAV"),
        (lambda: wav()[: wav().index(b"data") + 8], "empty"),
        (lambda: mp4(2), "no audio track"),
        (lambda: recorded(np.full(800, np.nan, np.float32)), "not numbers"),
        (lambda: recorded(np.zeros(45 * 16000, np.float32), "flac", "flac"), "context.*25 tokens"),
    ],
)
def test_a_bad_sound_is_refused_when_new_and_left_out_of_history(hearing, file, cause):
    asked = user([QUESTION, audio(file())])
    with pytest.raises(openai.BadRequestError, match=rf"messages\[0\].content\[1\]: .*{cause}"):
        chat(hearing, asked)
    later = [asked, assistant("I cannot tell."), user("Never mind")]
    assert "[audio omitted: " in hearing.post("/apply-template", messages=later)["prompt"]


def test_a_raw_item_that_is_neither_names_both_causes(hearing):
    response = raw(hearing, MARKER, b"neither of the two")
    assert response.status_code == 400
    assert "as a picture" in response.text and "as a sound" in response.text


def test_a_model_without_ears_says_so(server):
    with pytest.raises(openai.BadRequestError, match=r"reads only text.*input_audio.*--mmproj"):
        chat(server, user([audio()]))


def test_the_transcription_route_takes_a_chat_turn(hearing):
    client = hearing.openai.audio
    said = client.transcriptions.create(model="any", file=wav(), language="de")
    streamed = client.transcriptions.create(model="any", file=wav(), language="de", stream=True)
    assert said.text and said.text == list(streamed)[-1].text
    assert hearing.http.post("/v1/audio/translations", files={"file": wav()}).json()["text"]
    silence = recorded(np.zeros(16000, np.float32))
    assert client.transcriptions.create(model="any", file=silence).text == ""
    with pytest.raises(openai.BadRequestError, match="language"):
        client.transcriptions.create(model="any", file=wav(), language="klingon")
