"""Chat, embeddings, speech and transcription behind one port, with real models and room for two."""

import base64

import numpy as np
import pytest
from support.router import statuses
from support.server import serving
from support.speech import write_steady_voice

pytestmark = pytest.mark.slow

PRESET = """
[chat]
hf = HuggingFaceTB/SmolLM2-135M-Instruct
[embed]
hf = sentence-transformers/all-MiniLM-L6-v2
[whisper-1]
hf = openai/whisper-tiny
[tts-1]
model = {voice}
"""
RULES = "You are a helpful assistant, who knows geography and answers in one short sentence. " * 8


def test_a_spoken_question_is_heard_answered_and_embedded(tmp_path):
    (preset := tmp_path / "models.ini").write_text(
        PRESET.format(voice=write_steady_voice(tmp_path))
    )
    with serving("--models-preset", preset, "--models-max", 2, "-t", 1) as server:
        client = server.lenient_openai

        def answer(question):
            messages = [{"role": "system", "content": RULES}, {"role": "user", "content": question}]
            return client.chat.completions.create(model="chat", messages=messages, temperature=0)

        def spoken(**options):
            speech = {"model": "tts-1", "voice": "alloy", "input": "What is the capital of France?"}
            return client.audio.speech.create(**speech, **options).content

        first = answer("What is the capital of Italy?")
        assert "Rome" in first.choices[0].message.content

        heard = client.audio.transcriptions.create(model="whisper-1", file=("q.mp3", spoken()))
        assert "capital of france" in heard.text.lower()
        sound = spoken(response_format="pcm") + bytes(48_000)
        with client.realtime.connect(
            model="whisper-1", websocket_connection_options={"proxy": None}
        ) as live:
            live.input_audio_buffer.append(audio=base64.b64encode(sound).decode())
            final = next(event for event in live if event.type.endswith("transcription.completed"))
        assert "capital of france" in final.transcript.lower()

        assert statuses(server)["chat"] == "unloaded"
        second = answer(heard.text)
        reply = second.choices[0].message.content
        assert "Paris" in reply
        assert second.usage.prompt_tokens_details.cached_tokens > len(RULES.split())

        found = client.embeddings.create(model="embed", input=[heard.text, reply, "I like soup."])
        question, related, unrelated = (np.array(each.embedding) for each in found.data)
        assert question @ related > question @ unrelated + 0.3
