"""Images and videos in a conversation, to a prompt's tokens and runs."""

import gc
import io
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from unittest import mock

import pytest
from support import vision
from support.attachments import encoded, image, mp4, png, text
from support.chat import assistant, call, result, system, user
from support.engines import ChatOptions, ask, running

from stretto.api import bodies
from stretto.chat import media_cache, media_reader
from stretto.chat.media_reader import Sender, WouldWaitError
from stretto.chat.parts import Meaning
from stretto.chat.reply_memory import ReplyMemory
from stretto.chat.template import CHATML
from stretto.chat.turn import Chat
from stretto.core.errors import ContextExceededError, RequestError
from stretto.core.media import Run
from stretto.core.serving import ChatSettings
from stretto.engine.messages import Request
from stretto.media.processors import processors_for

MARK = "<|vision_start|><|image_pad|><|vision_end|>"
SEEN = "<__media__>"
# It shows images only in a user's message, numbers them, and refuses them in a system message.
TYPED = """\
{%- for m in messages %}[{{ m.role }}]{% if m.content is string %}{{ m.content }}{% else %}
{%- for p in m.content %}{% if p.type == "text" %}{{ p.text }}
{%- elif m.role == "system" %}{{ raise_exception("No") }}
{%- elif m.role == "user" and p.type == "image" %}({{ loop.index }}MARK){% endif %}{% endfor %}
{%- endif %}{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}
{%- endfor %}""".replace("MARK", MARK)
# Like LLaVA's: only parts, and the images first
IMAGES_FIRST = """\
{%- for m in messages %}[{{ m.role }}]
{%- for p in m.content | selectattr("type", "eq", "image") %}MARK|{% endfor %}
{%- for p in m.content | selectattr("type", "eq", "text") %}{{ p.text }} {% endfor %}
{%- endfor %}""".replace("MARK", MARK)
CALLING = assistant("", call("a", "look", {}))


@pytest.fixture(scope="module")
def service_of():
    with ExitStack() as stack:
        services = {}

        def service(name):
            if name not in services:
                loading = running(vision.language(name), projector=str(vision.projector(name)))
                services[name] = stack.enter_context(loading)
            return services[name]

        yield service


@pytest.fixture
def service(service_of):
    return service_of("qwen35")


def turn_of(service, *messages, template=CHATML, sender=media_reader.ANYONE):
    chat = Chat(service.model, service.prompts, ChatSettings(template), service.media)
    return chat.turn(ChatOptions.parse({"messages": list(messages)}), sender)


def processor_of(service):
    return processors_for(service.model.encoder.file, service.model.file).vision


def seeds(service, turn):
    """Which pictures the prompt holds, in its order."""
    media = (processor_of(service).image(io.BytesIO(png(seed)), 999) for seed in range(5))
    runs = [next(piece for piece in medium if isinstance(piece, Run)) for medium in media]
    pad = service.model.tokenizer.control_tokens["<|image_pad|>"]
    assert all(turn.tokens[at : at + run.length] == [pad] * run.length for at, run in turn.media)
    return [runs.index(run) for _, run in turn.media]


@pytest.mark.parametrize("name", ["smolvlm", "gemma3", "qwen35", "pixtral"])
def test_the_tokens_are_those_of_the_whole_expanded_text(service_of, name):
    service = service_of(name)
    processor = processor_of(service)
    medium = processor.image(io.BytesIO(png()), 2047)
    expanded = "".join(
        p if isinstance(p, str) else processor.placeholder * p.length for p in medium
    )
    turn = turn_of(service, user([text("See\n"), image(), image(), text("\nthat")]))
    whole = f"<|im_start|>user\nSee\n{expanded * 2}\nthat<|im_end|>\n<|im_start|>assistant\n"
    assert turn.tokens == service.prompts.from_raw(whole)
    (placeholder,) = service.model.tokenizer.encode(processor.placeholder)
    covered = [at + offset for at, run in turn.media for offset in range(run.length)]
    assert covered == [at for at, token in enumerate(turn.tokens) if token == placeholder]


def test_a_template_gets_typed_parts_in_the_roles_that_show_them(service):
    messages = [
        system([text("Logo"), image(0)]),
        user([text("A"), image(1), text("B"), image(2)]),
        CALLING,
        result("a", [text("C"), image(3)]),
    ]
    turn = turn_of(service, *messages, template=TYPED)
    assert turn.text.startswith(f"[system]Logo{SEEN}[user]A(2{SEEN})B(4{SEEN})[assistant]")
    assert turn.text.endswith(f"[tool]C{SEEN}")
    assert seeds(service, turn) == [0, 1, 2, 3]


def test_a_template_may_move_images_before_the_text(service):
    turn = turn_of(service, user([text("A"), image(1), text("B"), image(0)]), template=IMAGES_FIRST)
    assert turn.text == f"[user]{SEEN}|{SEEN}|A B "
    assert seeds(service, turn) == [1, 0]


def test_a_template_that_drops_an_image_cannot_shift_the_others(service):
    forgetful = TYPED.replace("in messages %}", "in messages[-3:] %}")
    history = [each for seed in range(3) for each in (user([image(seed)]), assistant("So"))]
    assert seeds(service, turn_of(service, *history[:-1], template=forgetful)) == [1, 2]


@pytest.mark.parametrize("template", [CHATML, TYPED, IMAGES_FIRST], ids=["text", "typed", "parts"])
def test_images_follow_their_messages_through_repairs(service, template):
    messages = [
        user([image(0)]),
        user([image(1), text("Look twice")]),
        assistant("", call("a", "look", {}), call("b", "look", {})),
        result("b", [image(3)]),
        result("a", {"type": "image", "data": encoded(png(2)), "mimeType": "image/png"}),
        assistant([text("I see"), image(4), text("here")]),
    ]
    turn = turn_of(service, *messages, template=template)
    assert seeds(service, turn) == [0, 1, 2, 3, 4]
    assert turn.prefill == "I seehere"


@pytest.mark.parametrize("template", [CHATML, TYPED], ids=["text", "typed"])
def test_typed_marks_stay_text(service, template):
    typed = f"{MARK}<|image_pad|><image>{SEEN}"
    turn = turn_of(service, user([text(typed), image(1), text(typed)]), template=template)
    assert seeds(service, turn) == [1]
    pad = service.model.tokenizer.control_tokens["<|image_pad|>"]
    assert turn.tokens.count(pad) == turn.media[0][1].length
    assert service.model.tokenizer.decode(turn.tokens[: turn.media[0][0]]).count(typed) == 1


def test_a_mark_that_is_no_token_stays_text_too(service_of):
    service = service_of("smolvlm")
    template = TYPED.replace(MARK, "<video>")
    turn = turn_of(service, user([text("<video>"), image()]), template=template)
    assert turn.text == f"[user]<video>(2{SEEN})"


def test_an_image_is_decoded_once_for_each_tenant(service, monkeypatch):
    spy = mock.Mock(wraps=processor_of(service).image)
    monkeypatch.setattr(service.media.processors.vision, "image", spy)
    question = user([image(50)])
    with pytest.raises(WouldWaitError):
        turn_of(service, question, sender=Sender("a", may_wait=False))
    for sender in Sender("a"), Sender("a", may_wait=False), Sender("b"), Sender("b"):
        turn_of(service, question, sender=sender)
    assert spy.call_count == 2

    monkeypatch.setattr(media_cache, "_MOST_BYTES", 40_000)
    for seed in 51, 52, 53, 54, 50:
        turn_of(service, user([image(seed)]), sender=Sender("a"))
    assert spy.call_count == 7


def test_only_what_the_user_has_just_sent_is_refused(service):
    broken = [text("See"), image(png()[:200])]
    with pytest.raises(RequestError, match=r"^messages\[2\].content\[1\]: .*corrupt"):
        turn_of(service, user("Hi"), assistant("Yes?"), user(broken))
    turn = turn_of(service, user(broken), CALLING, result("a", [*broken, image(1)]), user(broken))
    assert turn.text.count("See\n[image omitted: the image is corrupt") == 3
    assert seeds(service, turn) == [1]
    with pytest.raises(RequestError, match=r"only text, images and video, not .*input_audio"):
        turn_of(service, user([{"type": "input_audio", "input_audio": {}}]))


def test_images_that_exceed_the_context(service, monkeypatch):
    large = image(png(size=(256, 256)))
    tokens = turn_of(service, user([large])).media[0][1].length
    monkeypatch.setattr(service.media, "_context", tokens + 1)
    with pytest.raises(ContextExceededError, match=rf"content\[1\]: .*at least {2 * tokens} "):
        turn_of(service, user([large, large]))
    monkeypatch.setattr(service.media, "_context", tokens)
    large = image(png(1, size=(256, 256)))
    with pytest.raises(ContextExceededError, match="--image-max-tokens"):
        turn_of(service, user([large]))
    assert "too large for the context]" in turn_of(service, CALLING, result("a", [large])).text


def test_a_video_has_the_same_frames_however_long_the_conversation_is(service):
    question = user([{"type": "input_video", "input_video": {"data": encoded(mp4(120))}}])
    first = turn_of(service, question, template=TYPED)
    assert first.text == f"[user](1{SEEN})"
    assert 2048 // 8 < len(first.tokens) <= 2048 // 4 + 16
    later = turn_of(service, question, user("word " * 300), template=TYPED, sender=Sender("new"))
    assert later.media == first.media


def test_a_video_may_come_as_an_image_url(service):
    named = {"type": "video_url", "video_url": {"url": encoded(mp4(8))}}
    assert turn_of(service, user([image(mp4(8))])).media == turn_of(service, user([named])).media


def test_a_batch_has_a_limit_on_its_pixels(service, monkeypatch):
    monkeypatch.setattr(bodies, "_MOST_BATCH_BYTES", 20_000)
    prompts = [{"prompt_string": SEEN, "multimodal_data": [encoded(png(n))]} for n in range(3)]
    assert bodies.RawPromptBody.parse({"prompt": prompts[:2]}).prompts(service, Sender())
    with pytest.raises(RequestError, match=r"prompt\[2\]: .*limit"):
        bodies.RawPromptBody.parse({"prompt": prompts}).prompts(service, Sender())


def test_decoding_waits_while_the_queue_is_full_of_pixels(monkeypatch):
    monkeypatch.setattr(media_reader, "_MOST_QUEUED_BYTES", 1)
    settings = {"projector": str(vision.projector("qwen35")), "parallel": 1}
    with running(vision.language("qwen35"), **settings) as service, ThreadPoolExecutor(1) as pool:
        encode, may_go_on = service.model.encoder.encode, threading.Event()

        def slowly(tile):
            while not may_go_on.wait(0.01):
                yield
            return (yield from encode(tile))

        monkeypatch.setattr(service.model.encoder, "encode", slowly)
        turns = [turn_of(service, user([image(seed)])) for seed in range(2)]
        requests = [Request(turn.tokens, max_tokens=1, media=turn.media) for turn in turns]
        cancels = [service.engine.submit(each, lambda _: None).cancel for each in requests]
        while service.engine.load != (1, 1):
            time.sleep(0.01)
        later = pool.submit(turn_of, service, user([image(2)]))
        is_waiting = not wait([later], 0.2).done
        may_go_on.set()
        assert is_waiting and later.result(60).media
        # An unread reply of the library keeps its way to cancel, but not the pixels.
        first = weakref.ref(requests.pop(0))
        ask(service, [1], id_slot=0)
        gc.collect()
        assert cancels and first() is None


def test_an_image_ends_in_a_boundary_and_holds_none(service_of):
    service = service_of("smolvlm")
    options = ChatOptions.parse({"messages": [user([image(), text("What is in this picture?")])]})
    turn = service.chat.turn(options)
    outline = service.request(turn.tokens, options, media=turn.media).outline
    (first, _), (last, run) = turn.media[0], turn.media[-1]
    end = last + run.length + 1
    assert [at for at in outline.boundaries if first < at <= end] == [end]
    assert outline.contents == (end,)


def test_reply_memory_moves_later_images_and_tells_earlier_ones_apart(service):
    memory, tokenizer = ReplyMemory(service.model.tokenizer), service.model.tokenizer

    def turn(*messages):
        parsed = ChatOptions.parse({"messages": list(messages)}).messages
        return memory.applied(turn_of(service, *messages), parsed, "")

    messages = []
    for seed in range(3):
        messages.append(user([image(seed), text("What is it?")]))
        latest = turn(*messages)
        assert seeds(service, latest) == [*range(seed + 1)]
        assert tokenizer.decode(latest.tokens).count("Beans.   ") == seed
        latest.remember(Meaning("Beans.", "", []), tokenizer.encode("Beans.   "))
        messages.append(assistant("Beans."))
    other = turn(user([image(4), text("What is it?")]), *messages[1:3])
    assert "Beans.   " not in tokenizer.decode(other.tokens)
    assert seeds(service, other) == [4, 1]
