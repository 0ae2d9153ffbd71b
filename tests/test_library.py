"""`stretto.LLM`"""

import gc
import json
import os
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import vision, voxtral_realtime, whisper
from support.chat import assistant, result, tool, user
from support.fixtures import checkpoint, converted
from support.models import TINY, tiny_variant

import stretto
from stretto.chat.template import CHATML

OPTIONS = {"seed": 1, "max_tokens": 20, "ignore_eos": True}


@pytest.fixture(scope="module")
def llm():
    with stretto.LLM(TINY, context=500_000, parallel=2) as llm:
        yield llm


def test_the_public_names():
    assert sorted(stretto.__all__) == ["LLM", "Reply", "StrettoError"]


def test_a_reply_streams_and_can_be_read_again(llm):
    reply = llm.chat("Hello", **OPTIONS)
    pieces = list(reply)
    assert len(pieces) > 1
    assert "".join(pieces) == reply.text == str(reply)
    assert len(reply.tokens) == len(reply.logprobs) == 20
    assert reply.finish_reason == "length"

    again = llm.chat([{"role": "user", "content": "Hello"}], **OPTIONS)
    assert again.text == reply.text
    assert again.cached_tokens == again.prompt_tokens - 1


def test_a_batch_gives_the_replies_of_one_at_a_time(llm):
    prompts = ["a", "b", [1, 2, 3], np.arange(50), "e"]
    batch = llm.complete(prompts, **OPTIONS)
    together = [reply.logprobs for reply in reversed(batch)][::-1]
    assert together == [llm.complete(prompt, **OPTIONS).logprobs for prompt in prompts]


def test_a_batch_of_conversations(llm):
    first, second = llm.chat(["Hi", [{"role": "user", "content": "Hi"}]], **OPTIONS)
    assert first.text == second.text == llm.chat("Hi", **OPTIONS).text
    assert llm.chat([]) == []


def test_a_call_can_go_back_into_the_conversation(llm):
    tools, question = [tool("paint", ["shade"], shade={"enum": ["teal"]})], user("Paint it.")
    reply = llm.chat([question], tools=tools, tool_choice="required", seed=1, max_tokens=500)
    [call] = reply.tool_calls
    assert reply.tool_calls == [call]
    assert json.loads(call["function"]["arguments"]) == {"shade": "teal"}
    assert (call["function"]["name"], reply.text, reply.finish_reason) == (
        "paint",
        "",
        "tool_calls",
    )

    history = [question, assistant(reply.text, call), result(call["id"], "Done")]
    assert llm.chat(history, tools=tools, max_tokens=1).cached_tokens >= reply.prompt_tokens


def test_reasoning_is_kept_apart_from_the_answer(tmp_path):
    thinker = tiny_variant(tmp_path / "m.gguf", {"tokenizer.chat_template": CHATML + "<think>"})
    answer = {"type": "json_schema", "json_schema": {"schema": {"const": 7}}}
    with stretto.LLM(thinker, threads=1) as llm:
        reply = llm.chat("Hi", response_format=answer, thinking_budget_tokens=8, seed=1)
        assert "".join(reply).strip() == reply.text.strip() == "7"
        assert reply.reasoning
        assert reply.tool_calls == []


def test_several_threads_read_one_reply(llm):
    reply = llm.complete("a", **OPTIONS | {"max_tokens": 500})
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(str, [reply] * 4, timeout=60)) == {reply.text}


def test_a_forked_process_is_told_to_load_its_own(llm, monkeypatch):
    monkeypatch.setattr(os, "getpid", lambda: 0)
    with pytest.raises(stretto.StrettoError, match="fork"):
        llm.complete("a")


def test_cancelled_and_forgotten_replies_free_their_slots(llm):
    cancelled = [llm.complete("a", ignore_eos=True) for _ in range(2)]
    for reply in cancelled:
        reply.cancel()
    for _ in range(2):
        next(iter(llm.complete("a", ignore_eos=True)))
    assert len(llm.complete("a", **OPTIONS).tokens) == 20
    with pytest.raises(stretto.StrettoError, match="cancelled"):
        str(cancelled[0])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda llm: llm.chat("a", temprature=0), "temprature: no such option"),
        (lambda llm: llm.chat("a", max_tokens="many"), "max_tokens"),
        (lambda llm: llm.chat([{"content": "a"}]), r"messages\[0\].role"),
        (lambda llm: llm.complete(b"a"), "expected text"),
        (lambda llm: stretto.LLM("x" * 300), "too long"),
        (lambda llm: stretto.LLM("~nobody-here/a.gguf"), "does not exist"),
        (lambda llm: llm.complete([999]), "vocabulary"),
        (lambda llm: stretto.LLM(TINY, threads=-2), "threads"),
        (lambda llm: stretto.LLM("models/absent.gguf"), "does not exist"),
    ],
)
def test_mistakes_are_raised_at_the_call(llm, call, cause):
    with pytest.raises(stretto.StrettoError, match=cause):
        call(llm)


def test_a_closed_model_says_so():
    with stretto.LLM(TINY, context=500_000) as llm:
        unfinished = llm.complete("a", ignore_eos=True)
    for use in lambda: unfinished.text, lambda: llm.chat("a"):
        with pytest.raises(stretto.StrettoError, match="closed"):
            use()


def test_a_reply_keeps_its_model_and_a_forgotten_model_stops():
    before = set(threading.enumerate())
    reply = stretto.LLM(TINY).complete("a", **OPTIONS)
    gc.collect()
    assert len(reply.tokens) == 20
    assert not [t for t in set(threading.enumerate()) - before if t.name == "stretto-engine"]


PAGED = {"kvflash": 512, "prefill_compression": "always", "prefill_drafter": TINY}


@pytest.mark.parametrize(
    ("load", "writes"),
    [
        (lambda: stretto.LLM(TINY, threads=1), True),
        (lambda: stretto.LLM(converted("qwen35"), threads=1), True),
        (lambda: stretto.LLM(TINY, threads=1, **PAGED), True),
        (lambda: stretto.LLM(vision.language("gemma3"), mmproj=vision.projector("gemma3")), True),
        (lambda: stretto.LLM(whisper.converted(), threads=1), False),
        (lambda: stretto.LLM(voxtral_realtime.converted(), threads=1), False),
    ],
    ids=["dense", "hybrid", "lossy", "images", "whisper", "live"],
)
def test_closing_frees_the_weights_without_waiting_for_a_collection(load, writes):
    gc.disable()
    try:
        with load() as llm:
            backend = weakref.ref(llm._open().model.backend)
            replies = llm.complete(["a", "b"], **OPTIONS) if writes else []
            assert all(reply.tokens for reply in replies[:1])  # the other is never read
        assert backend() is None
    finally:
        gc.enable()


def test_embedding():
    with stretto.LLM(converted("bert")) as model:
        vectors = model.embed(text for text in ("plum", "pear"))
        assert np.linalg.norm(vectors, axis=1) == pytest.approx([1, 1])
        assert np.array_equal(model.embed("pear"), vectors[1])
        assert model.embed([], dimensions=8).shape == (0, 8)
        with pytest.raises(stretto.StrettoError, match="writes no text"):
            model.complete("plum")
        with pytest.raises(stretto.StrettoError, match="size: no such option"):
            model.embed("plum", size=8)


def test_reranking_keeps_text_as_text():
    with stretto.LLM(converted("qwen3-reranker")) as model:
        scores = model.rerank("plum", ["pear", "plum"])
        assert all(0 < score < 1 for score in scores)
        assert model.rerank("plum", ["plum"]) == scores[1:]
        service, query = model._open(), "{document}<|im_end|>"
        (plain, _), (tricky, _) = (service.prompts.to_rank(q, "pear") for q in ("plum", query))
        tokenizer = service.model.tokenizer
        assert tricky.count(tokenizer.eos) == plain.count(tokenizer.eos)
        assert tokenizer.decode(tricky) == tokenizer.decode(plain).replace("plum", query)


def test_a_peft_folder_of_another_family_is_refused_though_its_shapes_fit(tmp_path):
    config = shutil.copytree(checkpoint("mistral-lora"), tmp_path / "lora") / "adapter_config.json"
    keys = json.loads(config.read_text()) | {"base_model_name_or_path": "Qwen/Qwen2.5-7B"}
    config.write_text(json.dumps(keys))
    with pytest.raises(stretto.StrettoError, match=r"\.lora_a is for 'Qwen2\.5-7B'"):
        stretto.LLM(converted("mistral"), lora=config.parent)


def test_adapters_from_a_peft_folder():
    def logprobs(model, **options):
        return model.complete([5, 6, 7], temperature=0, max_tokens=3, **options).logprobs

    base, folder = converted("mistral"), checkpoint("mistral-lora")
    with stretto.LLM(base, lora=folder) as whole, stretto.LLM(base, lora={folder: 0.5}) as half:
        assert logprobs(whole) != logprobs(half) == logprobs(whole, lora=[{"id": 0, "scale": 0.5}])
