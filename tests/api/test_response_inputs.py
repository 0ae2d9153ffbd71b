"""The input of a response: listed, and cut to fit the context."""

from itertools import pairwise
from types import SimpleNamespace

import openai
import pytest
from support.chat import Chatter, assistant, call, result, system, user

from stretto.api.call import Call, Memory
from stretto.api.conversing import ChatBody
from stretto.api.responses.truncation import truncated
from stretto.chat.template import CHATML


def test_input_items_come_in_pages(scripted):
    scripted.say("Yes.")
    responses = scripted.openai.responses
    first = responses.create(model="any", input="a")
    given = [user(text) | {"id": "twice"} for text in "bc"]
    second = responses.create(model="any", input=given, previous_response_id=first.id)
    items = list(responses.input_items.list(second.id, order="asc", limit=1))
    assert [item.content[0].text for item in items] == ["a", "Yes.", "b", "c"]
    assert items[1].id == first.output[0].id
    assert responses.input_items.list(second.id).data == items[::-1]
    for wrong in {"after": "gone"}, {"limit": 0}, {"order": "up"}:
        with pytest.raises(openai.BadRequestError, match=next(iter(wrong))):
            responses.input_items.list(second.id, **wrong)
    with pytest.raises(openai.NotFoundError):
        responses.input_items.list("resp_gone")


def test_a_long_input_is_cut_only_when_asked(server):
    turns = [each for n in range(40) for each in (user(f"Is it {n}?"), assistant("No."))]
    request = {"model": "any", "input": [*turns, user("So?")], "max_output_tokens": 16}
    with pytest.raises(openai.BadRequestError, match="exceeds"):
        server.openai.responses.create(**request)
    reply = server.openai.responses.create(truncation="auto", **request)
    assert reply.truncation == "auto"
    assert 128 < reply.usage.input_tokens <= 256 - 16
    with pytest.raises(openai.BadRequestError, match="exceeds"):
        server.openai.responses.create(model="any", input="word " * 999, truncation="auto")


def test_a_cut_keeps_the_task_and_whole_calls_and_seldom_moves():
    model, serving = Chatter(CHATML), SimpleNamespace(defaults={})
    service = SimpleNamespace(chat=model.chat, model=SimpleNamespace(context=2500), serving=serving)
    service.reply_memory, service.engine = None, SimpleNamespace(compressor=None)
    asked = Call(service, Memory(), "", {})
    messages, prompts = [system("The rules"), user("The task")], []
    for n in range(100, 150):
        messages += assistant("", call(str(n), "read", {})), result(str(n), f"result {n}")
        body = truncated(ChatBody.parse({"messages": messages}), asked)
        assert [each.content for each in body.messages[:3]] == ["The rules", "The task", ""]
        assert body.messages[-1].content == f"result {n}"
        assert body.count(asked) <= 2500 - 2500 // 8
        prompts.append(model.chat.turn(body).text)
    moves = sum(not later.startswith(earlier) for earlier, later in pairwise(prompts))
    assert 0 < moves < 10
