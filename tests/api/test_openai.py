"""The OpenAI routes, through the official client."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

REQUEST = {"model": "any", "max_tokens": 24, "seed": 3, "extra_body": {"ignore_eos": True}}
CHAT = REQUEST | {"messages": [{"role": "user", "content": "Hello"}]}


def test_a_streamed_chat_is_the_plain_one(server):
    request = CHAT | {"logprobs": True, "top_logprobs": 2}
    plain = server.openai.chat.completions.create(**request)
    with server.openai.chat.completions.stream(
        **request, stream_options={"include_usage": True}
    ) as s:
        streamed = s.until_done().current_completion_snapshot
    for reply in plain, streamed:
        (choice,) = reply.choices
        assert (choice.message.role, choice.finish_reason) == ("assistant", "length")
        assert reply.usage.completion_tokens == 24
        assert [len(entry.top_logprobs) for entry in choice.logprobs.content] == [2] * 24
    assert plain.timings["predicted_n"] == 24
    assert streamed.choices[0].message.content == plain.choices[0].message.content
    assert streamed.choices[0].logprobs.model_dump() == plain.choices[0].logprobs.model_dump()
    assert streamed.usage.prompt_tokens_details.cached_tokens == plain.usage.prompt_tokens - 1


def test_the_order_of_a_chat_stream(server):
    first, *_, last, done = server.stream(
        "/v1/chat/completions", messages=CHAT["messages"], max_tokens=3
    )
    assert first["choices"][0]["delta"]["role"] == "assistant"
    assert last["choices"][0]["finish_reason"]
    assert (first["id"], first["object"]) == (last["id"], "chat.completion.chunk")
    assert "timings" in last
    assert done == "[DONE]"


def test_a_streamed_completion_is_the_plain_one(server):
    request = REQUEST | {"prompt": "Once", "logprobs": 1}
    (plain,) = server.openai.completions.create(**request).choices
    stream = server.lenient_openai.completions.create(**request, stream=True)
    chunks = [chunk.choices[0] for chunk in stream]
    assert "".join(chunk.text for chunk in chunks) == plain.text
    for name in "tokens", "token_logprobs", "text_offset":
        streamed = [item for chunk in chunks[:-1] for item in getattr(chunk.logprobs, name)]
        assert streamed == getattr(plain.logprobs, name)
    assert chunks[-1].finish_reason == plain.finish_reason == "length"


def test_offsets_do_not_wait_for_a_stop_string(server):
    (token,) = server.post("/tokenize", content="a")["tokens"]
    reply = server.openai.completions.create(
        model="any", prompt="b", max_tokens=4, logprobs=0, stop="aaab", logit_bias={str(token): 100}
    )
    assert (reply.choices[0].text, reply.choices[0].logprobs.text_offset) == ("aaaa", [0, 1, 2, 3])


def test_batches_and_choices(server):
    def text(prompt, seed):
        return (
            server.openai.completions.create(**REQUEST | {"prompt": prompt, "seed": seed})
            .choices[0]
            .text
        )

    reply = server.openai.completions.create(**REQUEST, prompt=["a", "b"], n=2)
    assert [choice.text for choice in reply.choices] == [text(p, s) for p in "ab" for s in (3, 4)]
    assert len({choice.text for choice in reply.choices}) == 4
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (2, 4 * 24)


def test_callers_at_once_get_the_answer_of_one_alone(server):
    def ask(_):
        return server.openai.chat.completions.create(**CHAT).choices[0].message.content

    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(ask, range(24))) == {ask(0)}


def test_models(server):
    (model,) = server.openai.models.list().data
    assert (model.id, model.meta["n_ctx"], model.meta["n_ctx_train"]) == ("tiny.gguf", 256, 4096)


def test_an_error_reaches_the_client_with_its_field(server):
    with pytest.raises(openai.BadRequestError) as refusal:
        server.openai.chat.completions.create(**CHAT, top_logprobs=2)
    assert refusal.value.param == "top_logprobs"


def test_echo_scores_the_prompt_as_generation_would(server):
    create = server.openai.completions.create
    (written,) = create(**REQUEST | {"max_tokens": 150}, prompt=[7], logprobs=2).choices
    tokens = [7, *(entry["id"] for entry in written.logprobs.content)]
    request = {"prompt": tokens, "max_tokens": 0, "logprobs": 2, "echo": True}
    (echoed,) = server.post("/v1/completions", **request)["choices"]
    assert echoed["text"] == server.post("/detokenize", tokens=tokens)["content"]
    assert echoed["logprobs"]["token_logprobs"] == [None, *written.logprobs.token_logprobs]
    assert echoed["logprobs"]["top_logprobs"] == [None, *written.logprobs.top_logprobs]
    chunks = [chunk["choices"][0] for chunk in server.stream("/v1/completions", **request)[:-1]]
    assert "".join(chunk["text"] for chunk in chunks) == echoed["text"]
    assert [chunk["logprobs"] for chunk in chunks if chunk["logprobs"]] == [echoed["logprobs"]]
