"""Prompt compression: what stays whole, what is remembered, and how the reply tells of it."""

import queue
import random
from contextlib import closing

import pytest
from support import vision
from support.engines import ChatOptions, ask, running
from support.fixtures import converted
from support.models import TINY
from support.scripted import TEMPLATE
from support.server import serving

import stretto
from stretto.chat.options import Options
from stretto.core.errors import ContextExceededError, ModelError, StrettoError
from stretto.core.media import Run, Tile
from stretto.core.serving import ChatSettings, ServingSettings
from stretto.core.settings import EngineSettings
from stretto.engine.messages import Failed

SENTENCE = "the cat sat on a mat and then it ran to her house while we ate some bread"
QUESTION = "Which colour has the door of the barn?"
TOOL = {"type": "function", "function": {"name": "look", "description": "Look at it. " * 40}}


def prose(sentences, seed=0):
    rng = random.Random(seed)
    return " ".join(" ".join(rng.choices(SENTENCE.split(), k=9)) + "." for _ in range(sentences))


def said(role, content, **more):
    return {"role": role, "content": content, **more}


ASKING = said("user", f"{prose(150)}\n\n{QUESTION}")


def compressing(model=TINY, **settings):
    usual = {"prefill_compression": "always", "prefill_drafter": str(TINY), "context": 8192}
    chat = ServingSettings(chat=ChatSettings(template=TEMPLATE))
    return running(model, serving=chat, **usual | settings)


@pytest.fixture
def service():
    with compressing() as service:
        yield service


def read(service, prompt, tenant="", **given):
    """The answer, and the request as the model has read it."""
    answer = ask(service, prompt, tenant, **given)
    return answer, service.engine.status.slots(tenant)[answer.usage.slot].request


def text_read(service, prompt, **given):
    return service.model.tokenizer.decode(read(service, prompt, **given)[1].prompt)


def test_the_reply_is_that_to_the_shorter_prompt_and_says_so(service):
    answer, request = read(service, [ASKING])
    whole = service.chat.turn(ChatOptions.parse({"messages": [ASKING]})).tokens
    assert answer.usage.lossy == ("prompt_compression",)
    assert answer.usage.prompt_tokens + answer.usage.dropped == len(whole)
    assert 0.18 < len(request.prompt) / len(whole) < 0.25
    rest = iter(whole)
    assert all(token in rest for token in request.prompt)
    with running(TINY) as exact:
        assert ask(exact, request.prompt).bits == answer.bits


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_what_stays_whole(service, newline):
    system, task = prose(40, 1), f"{prose(12, 2)} {QUESTION}"
    call = {"id": "1", "function": {"name": "look", "arguments": f'{{"at": "{prose(20, 5)}"}}'}}
    parts = [prose(60, 3), newline * 2 + task]
    messages = [
        said("system", system),
        said("user", [{"type": "text", "text": f"Read this, please.{newline * 2}{prose(60)}"}]),
        said("assistant", prose(30, 6), tool_calls=[call]),
        said("tool", prose(60, 4), tool_call_id="1"),
        said("user", "".join(parts)),
        said("assistant", begun := prose(20, 7)),
    ]
    given = {"tools": [TOOL], "tool_choice": "none"}
    text = text_read(service, messages, **given)
    whole = service.chat.turn(ChatOptions.parse({"messages": messages} | given)).text
    for kept in system, task, "Read this, please.", "Look at it. " * 40, prose(20, 5), begun:
        assert kept in text
    assert [text.count(tag) - whole.count(tag) for tag in ("<|im_start|>", "<|im_end|>")] == [0, 0]
    assert not any(prose(60, seed) in text for seed in (0, 3, 4))


def test_a_document_in_a_part_of_its_own(service):
    parts = [{"type": "text", "text": text} for text in (prose(150), QUESTION)]
    answer = ask(service, [said("user", parts)])
    assert answer.usage.dropped > 2 * answer.usage.prompt_tokens


def test_a_question_with_its_choices(service):
    choices = "".join(f"\n\n{letter}) {prose(3, ord(letter))}" for letter in "ABCD")
    assert QUESTION + choices in text_read(service, [said("user", ASKING["content"] + choices)])


def test_a_task_in_a_part_before_the_document(service):
    task, fact = f"{prose(12, 2)} {QUESTION}", "The door of the barn is a deep blue."
    texts = task, f"{prose(90)} {fact} {prose(90, 1)}"
    shown = text_read(service, [said("user", [{"type": "text", "text": text} for text in texts])])
    assert task in shown and fact in shown and len(shown) < len(texts[1]) / 2


def test_a_call_stays_whole_when_its_result_repeats_it(service):
    call = {"id": "1", "function": {"name": "look", "arguments": f'{{"at": "{prose(40, 5)}"}}'}}
    messages = [ASKING, said("assistant", "", tool_calls=[call])]
    messages += [said("tool", prose(40, 5), tool_call_id="1")]
    assert f'"at": "{prose(40, 5)}"' in text_read(service, messages, tools=[TOOL])


@pytest.mark.parametrize("question_first", [False, True])
def test_an_anchor_stays_whatever_it_scores(service, question_first):
    fact = "The door of the barn is a deep blue."
    for seed in range(3):
        parts = [f"{prose(90, seed)} {fact} {prose(90, seed + 9)}", QUESTION]
        text = "\n\n".join(parts[::-1] if question_first else parts)
        assert fact in (shown := text_read(service, [said("user", text)])) and QUESTION in shown


def test_no_character_is_split(service):
    text = "".join(random.Random(0).choices("日本語の文🙂é", k=1500))
    assert "\ufffd" not in (shown := text_read(service, [said("user", text)]))
    assert len(shown) < 600


def test_an_older_message_is_compressed_once(service):
    first, before = read(service, [ASKING])
    turn = [ASKING, said("assistant", "Blue."), said("user", f"{prose(80, 1)}\n\nAnd the cat?")]
    second, after = read(service, turn)
    assert after.prompt[: len(before.prompt)] == before.prompt
    assert second.cached >= first.usage.prompt_tokens
    assert second.usage.dropped > first.usage.dropped
    assert ask(service, turn).cached == second.usage.prompt_tokens - 1
    # Another key, or a request that stays out of the cache, has its own question decide.
    for _, request in read(service, turn, "other"), read(service, turn, cache_prompt=False):
        assert request.prompt[: len(before.prompt)] != before.prompt


def test_the_reply_that_is_in_the_cache_stays_whole(service):
    ask(service, [ASKING])
    turn = [ASKING, said("assistant", prose(40, 1)), said("user", "And the cat?")]
    assert prose(40, 1) in text_read(service, turn)
    assert prose(40, 1) not in text_read(service, turn, cache_prompt=False)


def test_a_raw_prompt_whose_last_token_joins_the_next(service):
    encode, text = service.prompts.from_raw, ASKING["content"] + " "
    first, longer = ask(service, encode(text)), encode(f"{text}the cat. {prose(30, 3)}")
    assert longer[: len(encode(text))] != encode(text)
    assert ask(service, longer).cached == first.usage.prompt_tokens - 1


def test_another_question_in_the_same_place_chooses_anew(service):
    history = [said("user", f"{prose(70)} Zebras graze by moonlight. {prose(70, 1)}")]
    history += [said("assistant", "I have read it.")]
    ask(service, [*history, said("user", QUESTION)])
    asked = said("user", "Do Zebras graze by moonlight?")
    assert text_read(service, [*history, asked]).count("Zebras graze") == 2


def test_auto_counts_only_what_is_new():
    with compressing(prefill_compression="auto", prefill_threshold=2000) as service:
        turn = [said("user", prose(70))]
        first = ask(service, turn)
        turn += said("assistant", "Yes."), said("user", prose(70, 1))
        second = ask(service, turn)
        assert second.usage.prompt_tokens > 2000 and second.usage.lossy == ()
        assert second.cached >= first.usage.prompt_tokens
        third = ask(service, [*turn, said("assistant", "Yes."), ASKING])
        assert third.usage.dropped and third.cached >= second.usage.prompt_tokens


@pytest.mark.parametrize(
    "form",
    [
        "{user}",
        "{user}<|im_end|>",
        "<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\n{user}<|im_end|>\n<|im_start|>",
        "[INST] <<SYS>>\n{system}\n<</SYS>>\n\n{user} [/INST]",
    ],
)
def test_raw_prompts(service, form):
    system = f"User {prose(40, 1)}"
    whole = form.format(system=system, user=ASKING["content"])
    text = text_read(service, service.prompts.from_raw(whole))
    assert (system in text) == (system in whole) and QUESTION in text and len(text) < len(whole) / 2


@pytest.mark.parametrize("scorer", ["qwen35", "gemma3", "deepseek2"])
def test_other_scorers(scorer):
    with compressing(prefill_drafter=str(converted(scorer))) as service:
        assert ask(service, [ASKING]).usage.dropped > 1000


def test_an_image_stays_and_moves_along():
    projector = str(vision.projector("smolvlm"))
    with compressing(vision.language("smolvlm"), projector=projector) as service:
        tile = Tile(vision.cases("smolvlm")["square"]["tiles"][0].values)
        run = Run(tile, service.model.encoder.rows(tile))
        text = service.prompts.from_raw(prose(60))
        prompt = [*text, *[300] * run.length, *text[1:]]
        answer, request = read(service, prompt, media=((len(text), run),))
    ((start, _),) = request.media
    assert start < len(text) / 2 and request.prompt[start:][: run.length] == [300] * run.length
    assert answer.usage.dropped


def test_a_prompt_longer_than_the_context():
    with compressing(context=1024) as service:
        answer = ask(service, [ASKING])
        assert answer.usage.prompt_tokens + answer.usage.dropped > 2048
        with pytest.raises(ContextExceededError):
            ask(service, [said("system", prose(100)), said("user", "Well?")])
        with pytest.raises(ContextExceededError):
            ask(service, [said("user", prose(1000))])


def test_with_paging():
    with compressing(kvflash=512, prefill_keep_ratio=0.5) as service:
        assert ask(service, [ASKING]).usage.lossy == ("prompt_compression", "context_paging")


def test_cancelling_and_closing_while_it_scores():
    inbox = queue.SimpleQueue()
    with compressing(context=2**16) as service:
        request = service.request(service.prompts.from_raw(prose(3000)), Options())
        service.engine.submit(request, inbox.put).cancel()
        assert ask(service, [ASKING]).usage.dropped and inbox.empty()
        assert service.engine.load == (0, 0)
        service.engine.submit(request, inbox.put)
    assert isinstance(inbox.get_nowait(), Failed)


def test_every_dialect_tells_of_it():
    flags = "--prefill-compression", "always", "--prefill-drafter", TINY, "--kvflash", "512"
    with serving("-m", TINY, "-c", 8192, *flags, "--prefill-keep-ratio", 0.4) as server:
        text, limit = ASKING["content"], {"max_tokens": 2, "model": "any"}
        replies = [
            server.post("/completion", prompt=text, n_predict=2),
            server.post("/v1/completions", prompt=text, **limit),
            server.post("/v1/chat/completions", messages=[ASKING], n=2, **limit),
            server.post("/v1/messages", messages=[ASKING], **limit),
            server.post("/v1/responses", input=text, max_output_tokens=2),
        ]
        echoed = server.post("/v1/completions", prompt=text, echo=True, logprobs=0, **limit)
    for reply in replies:
        assert reply["timings"]["lossy"] == ["prompt_compression", "context_paging"]
        assert reply["timings"]["dropped_n"] > 1000
    assert echoed["timings"]["lossy"] == ["context_paging"]


def test_truncation_counts_what_compression_leaves():
    flags = "--prefill-compression", "always", "--prefill-drafter", TINY
    history = [ASKING, said("assistant", "Blue."), said("user", "And the cat?")]
    with serving("-m", TINY, "-c", 1024, *flags) as server:
        reply = server.post("/v1/responses", input=history, truncation="auto", max_output_tokens=2)
    assert reply["timings"]["dropped_n"] > 1000


def test_the_library():
    settings = {"prefill_compression": "always", "prefill_drafter": TINY, "context": 8192}
    with closing(stretto.LLM(TINY, **settings)) as llm:
        assert llm.chat([ASKING], max_tokens=1).lossy == ("prompt_compression",)
        assert llm.chat("Hello", max_tokens=1).lossy == ()


def test_bad_settings():
    with pytest.raises(StrettoError, match="--prefill-compression needs a small model"):
        EngineSettings(prefill_compression="auto")
    with pytest.raises(StrettoError, match="over 0 and at most 1"):
        EngineSettings(prefill_keep_ratio=0)
    with pytest.raises(ModelError, match="cannot score text"):
        compressing(prefill_drafter=str(converted("bert")))
