"""The main job: a real model from the Hub answers the official client."""

from pydoc_data.topics import topics

import pytest
from support.server import serving

from stretto import LLM

pytestmark = pytest.mark.slow

QUESTION = {"role": "user", "content": "What is the capital of France?"}


@pytest.mark.parametrize("cache", ["f16", "q8_0"])
def test_the_capital_of_france(isa, cache):
    flags = "-hf", "HuggingFaceTB/SmolLM2-135M-Instruct", "-ctk", cache, "-ctv", cache
    with serving(*flags) as server:

        def ask(*messages):
            create = server.openai.chat.completions.create
            return create(model="any", messages=messages, temperature=0, max_tokens=200)

        first = ask(QUESTION)
        answer = {"role": "assistant", "content": first.choices[0].message.content}
        second = ask(QUESTION, answer, {"role": "user", "content": "And the capital of Italy?"})
    assert "Paris" in answer["content"]
    assert first.choices[0].finish_reason == "stop"
    assert "Rome" in second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.total_tokens - 1


def test_a_mixture_of_experts_chats():
    with LLM("ibm-granite/granite-3.1-1b-a400m-instruct") as model:
        reply = model.chat([QUESTION], temperature=0, max_tokens=200)
        assert "Paris" in reply.text
        assert reply.finish_reason == "stop"


SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize(
    ("settings", "finds"),
    [
        ({"kvflash": 512}, True),
        ({"kvflash": 512, "kvflash_policy": "drafter", "prefill_drafter": SMALL}, True),
        ({"kvflash": 512, "kvflash_policy": "lru"}, False),
        ({"prefill_compression": "always", "prefill_drafter": SMALL}, True),
    ],
)
def test_a_fact_deep_in_a_long_prompt(settings, finds):
    manual = " ".join(topics["types"].split())
    before, after = (manual[at : at + 5000].rpartition(". ")[0] for at in (0, 5000))
    text = f"{before}. Marta's dog is called Biscuit. {after}.\n\nWhat is Marta's dog called?"
    with LLM("HuggingFaceTB/SmolLM2-360M-Instruct", **settings) as model:
        reply = model.chat(text, temperature=0, max_tokens=24)
        assert reply.lossy and ("Biscuit" in reply.text) == finds
