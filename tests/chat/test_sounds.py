"""Sounds in a conversation: their prompts, the cache, slot files, the library and the terminal."""

import io
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import listeners, vision
from support.attachments import image, text
from support.chat import assistant, user
from support.clips import clip
from support.engines import ChatOptions, ask, running
from support.listeners import AUDIO, audio, cases, recorded, wav
from support.models import FIXTURE, copy_checkpoint
from support.server import run_stretto
from support.template_digests import TEMPLATES

import stretto
from stretto.cache.slot_file import SlotFileError
from stretto.core.errors import RequestError
from stretto.core.serving import ChatSettings, ServingSettings
from stretto.media.processors import audio as processors
from stretto.weights.convert import convert

# Like Qwen2-Audio's published one, it knows a sound by its key.
NUMBERING = """{% set count = namespace(value=0) %}{% for m in messages %}\
{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}\
{% if 'audio' in part %}{% set count.value = count.value + 1 %}\
Audio {{ count.value }}: <|audio_bos|><|AUDIO|><|audio_eos|>;{% else %}{{ part.text }}{% endif %}\
{% endfor %}{% endif %}{% endfor %}"""


def hearing(name, folder=None, template="chatml", **settings):
    serving = ServingSettings(chat=ChatSettings(template))
    projector = str(listeners.projector(name))
    return running(listeners.language(name), folder, serving, projector=projector, **settings)


def turn_of(service, *messages):
    return service.chat.turn(ChatOptions.parse({"messages": list(messages)}))


def answer(service, *parts, **options):
    turn = turn_of(service, user([text(p) if isinstance(p, str) else p for p in parts]))
    return ask(service, turn.tokens, media=turn.media, **options)


def encodings(service):
    return service.engine.status.totals.encoded_tiles


@pytest.mark.parametrize("name", AUDIO)
def test_tokens_and_logits_are_those_of_the_reference(name):
    with hearing(name) as service:
        for title in "even", "long":
            parts = [text("Hear this: "), audio(recorded(clip(title))), text("What is it?")]
            turn, case = turn_of(service, user(parts)), cases(name)[title]
            tokens = list(turn.tokens)
            for start, run in turn.media:
                tokens[start : start + run.length] = [-1] * run.length
            assert tokens == case["tokens"].tolist()
            ((*_, best),) = ask(
                service, turn.tokens, media=turn.media, max_tokens=1, n_probs=20
            ).bits
            assert max(abs(case["logprobs"][token] - ours) for token, ours in best) < 0.02


def test_a_template_places_the_sounds_and_typed_marks_stay_text():
    mark = "<|audio_bos|><|AUDIO|><|audio_eos|>"
    with hearing("qwen2-audio", template=NUMBERING) as service:
        turn = turn_of(service, user([audio(), text(mark)]), assistant("Yes."), user([audio(1)]))
        assert turn.text == f"Audio 1: <__media__>;{mark}Yes.Audio 2: <__media__>;"
        assert (turn.tokens.count(503), turn.tokens.count(504)) == (2, 50)


@pytest.mark.skipif(not TEMPLATES.exists(), reason="needs the shared templates")
def test_gemma_4s_template_takes_sounds_and_pictures():
    source = (TEMPLATES / "google-gemma-4-31B-it.jinja").read_text()
    with hearing("gemma4", template=source) as service:
        turn = turn_of(service, user([audio(), text("and"), image()]))
        assert [run.tile.is_sound for _, run in turn.media] == [True, False]
        shown = service.model.tokenizer.decode(turn.tokens)
        assert re.search(r"user\s+<\|audio>(<\|audio\|>){25}<audio\|>\s*and\s*<\|image>", shown)


def test_a_checkpoint_with_only_mistrals_tokenizer_gets_mistrals_format(tmp_path):
    folder = copy_checkpoint(tmp_path / "hf")
    for path in folder.glob("tokenizer*"):
        path.unlink()
    tekken = json.loads((FIXTURE.parent / "voxtral-realtime" / "tekken.json").read_text())
    tekken["config"] |= {"default_vocab_size": 512, "default_num_special_tokens": 168}
    (folder / "tekken.json").write_text(json.dumps(tekken))
    convert(folder, path := tmp_path / "model.gguf", "bf16", "voxtral")
    with running(path, projector=str(listeners.projector("voxtral"))) as service:
        asked = user([audio(), text("What is it?")]), assistant("A speech."), user("By whom?")
        assert turn_of(service, *asked).tokens == [  # as mistral-common 1.13 encodes it
            *(1, 3, 25, *[24] * 375, 255, 272, 437, 200, 443, 200, 444, 231, 4),
            *(233, 433, 280, 269, 269, 499, 214, 2, 3, 234, 289, 453, 272, 481, 231, 4),
        ]


def test_a_model_that_only_hears_refuses_a_picture():
    problem = r"reads only text and audio, not .*image_url"
    with hearing("ultravox") as service, pytest.raises(RequestError, match=problem):
        turn_of(service, user([image()]))


def test_a_clip_past_the_limit_is_refused_whatever_the_context(monkeypatch):
    monkeypatch.setattr(processors, "MOST_SECONDS", 2)
    with hearing("ultravox") as service, pytest.raises(RequestError, match="limit of 2 s"):
        turn_of(service, user([audio(wav(seconds=4))]))


def test_the_missing_extra_is_named(monkeypatch):
    part = audio()
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "stretto.media.audio.decoding", raising=False)
    with hearing("ultravox") as service, pytest.raises(RequestError, match="extra `audio`: run"):
        turn_of(service, user([part]))


@pytest.mark.parametrize("name", ["qwen2-audio", "gemma4"])
def test_another_question_encodes_nothing_even_after_a_restart(name, tmp_path):
    sound = audio(wav(seconds=4))
    with hearing(name, tmp_path) as service:
        answer(service, sound, "What is it?")
        second = answer(service, sound, "Who?")
        assert encodings(service) == 1 and second.cached > 100
        assert second.bits == answer(service, sound, "Who?", cache_prompt=False).bits
        assert answer(service, audio(wav(1, seconds=4)), "Who?").cached < 10
        assert answer(service, sound, "Who?", tenant="other").cached == 0
    with hearing(name, tmp_path) as service:
        third = answer(service, sound, "Who?")
        assert encodings(service) == 0 and third.cached > 100 and third.bits == second.bits


def test_sounds_and_pictures_in_one_batch_get_the_replies_that_they_get_alone():
    asked = [(audio(1), image()), (audio(2),), (image(1), audio(1), audio(3))]
    with hearing("gemma4", batch=16) as service, ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda parts: answer(service, *parts).bits, asked))
        assert together == [answer(service, *parts, cache_prompt=False).bits for parts in asked]


def test_a_slot_file_carries_its_sounds():
    parts = audio(), image(), "What is it?"
    with hearing("gemma4") as service:
        first = answer(service, *parts, id_slot=0, max_tokens=1)
        count = service.engine.slots.save("", 0, file := io.BytesIO())
    for settings, computed, tiles in ({}, 0, 0), ({"cache_type_k": "q8_0"}, count, 2):
        with hearing("gemma4", **settings) as service:
            restored = service.engine.slots.restore("", 1, io.BytesIO(file.getvalue()))
            again = answer(service, *parts)
            assert (restored.computed, encodings(service)) == (computed, tiles)
            assert again.cached == first.usage.prompt_tokens - 1
            assert again.bits == answer(service, *parts, cache_prompt=False).bits
    deaf = running(listeners.language("gemma4"), projector=str(vision.projector("gemma4")))
    with deaf as service, pytest.raises(SlotFileError, match="it has audio"):
        service.engine.slots.restore("", 0, io.BytesIO(file.getvalue()))


def test_the_library_takes_paths_bytes_and_parts(tmp_path):
    (path := tmp_path / "note.wav").write_bytes(wav())
    options = {"mmproj": listeners.checkpoint("ultravox"), "threads": 1, "cache_disk": 0}
    with stretto.LLM(listeners.language("ultravox"), **options) as llm:
        parts = [{"type": "audio", "audio": source} for source in (path, str(path), wav())]
        asked = [[user([part])] for part in (*parts, audio(), audio(1))]
        *same, other = (r.text for r in llm.chat(asked, temperature=0, max_tokens=8))
    assert len(set(same)) == 1 and other not in same


def test_chat_attaches_a_sound_to_the_next_message(tmp_path):
    (path := tmp_path / "a note.wav").write_bytes(wav(seconds=8))
    model = "-m", listeners.language("qwen2-audio"), "--mmproj", listeners.projector("qwen2-audio")
    typed = f"/image {path}\n/audio {path}\nWhat is it?\n"
    result = run_stretto("chat", *model, "-t", 1, "-n", 4, "--ignore-eos", input=typed)
    assert "/audio PATH adds" in result.stderr and "only text and audio" in result.stderr
    assert 200 < int(re.search(r"of (\d+) cached", result.stderr)[1]) < 230  # 25 for each second
