"""Where a request goes, without Ray."""

import json
import random

import pytest

from stretto.api.responses.store import item_id, new_response_id
from stretto.api.wire import encode_json, new_id
from stretto.cluster import policy as policy_module
from stretto.cluster.metrics import merged
from stretto.cluster.owners import Owners, stems_in
from stretto.cluster.policy import Policy
from stretto.cluster.prefixes import chain_of

IDLE = {"a": 0, "b": 0, "c": 0}


def text(seed, size=2000):
    return "".join(random.Random(seed).choices("abcdefgh \n", k=size))


def chat(*texts, tenant="", **fields):
    return chain_of({"messages": [{"role": "user", "content": t} for t in texts]} | fields, tenant)


def holding(**chains):
    policy = Policy(parallel=4)
    for name, chain in chains.items():
        policy.note(name, chain)
    return policy


@pytest.mark.parametrize(
    "body_of",
    [
        lambda turns: {"prompt": "".join(turns)},
        lambda turns: {"prompt": [ord(letter) for turn in turns for letter in turn]},
        lambda turns: {"messages": [{"role": "user", "content": turn} for turn in turns]},
        lambda turns: {"input": [{"content": turn} for turn in turns], "instructions": "Be brief"},
    ],
)
def test_a_longer_conversation_continues_the_chain(body_of):
    first, second, other = (chain_of(body_of(map(text, seeds)), "") for seeds in ("a", "ab", "ba"))
    assert first and list(second)[: len(first)] == list(first) != list(second)
    assert not first.keys() & other.keys()


def test_what_is_not_printed_changes_no_key():
    def body(billing, content, **fields):
        system = [{"type": "text", "text": f"x-anthropic-billing-header: {billing}"}]
        return {"system": system, "messages": [{"role": "user", "content": content}]} | fields

    marked = [
        {"type": "text", "text": text(1), "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    ]
    assert chain_of(body(1, marked), "") == chain_of(body(2, text(1), seed=3), "") != {}


def test_other_tools_and_other_api_keys_share_nothing():
    plain = chat(text(1)).keys()
    assert not plain & chat(text(1), tools=[{"name": "search"}]).keys()
    assert not plain & chat(text(1), tenant="other").keys()
    assert chat(text(1), cache_prompt=False) == {}


def test_a_huge_prompt_has_few_keys():
    assert 100 < len(chain := chat("x" * 2**24)) < 600
    assert max(chain.values()) > 0.98 * 2**24


def test_any_json_has_a_chain_and_stems():
    body = json.loads(
        '{"messages": [null, 1.5, {"content": "\\ud800"}], "input": [[], 3], "id": 4}'
    )
    assert chain_of(body, "") == {} and stems_in("/", body) == []


def test_the_longest_prefix_wins_even_on_a_busier_replica():
    policy = holding(b=chat(text(1)), c=chat(text(1), text(2)))
    assert policy.ranked(chat(text(1), text(2), text(3)), {"a": 0, "b": 1, "c": 3}) == [*"cba"]


@pytest.mark.parametrize(
    ("holder", "other", "chosen"), [(3, 0, "a"), (4, 3, "b"), (7, 4, "a"), (8, 7, "b")]
)
def test_the_holder_is_passed_over_if_the_wait_is_shorter_elsewhere(holder, other, chosen):
    assert holding(a=chat(text(1))).ranked(chat(text(1)), {"a": holder, "b": other})[0] == chosen


def test_among_equal_holders_the_least_loaded_wins():
    policy = holding(a=chat(text(1), text(2)), b=chat(text(1), text(3)))
    assert policy.ranked(chat(text(1), text(4)), {"a": 2, "b": 1, "c": 0}) == [*"bac"]


def test_new_conversations_spread_although_they_share_a_greeting():
    policy, chosen = holding(), []
    for seed in range(6):
        chain = chat(text("greeting", 300), text(seed, 5000))
        chosen.append(name := policy.ranked(chain, IDLE)[0])
        policy.note(name, chain)
    assert sorted(chosen) == [*"aabbcc"]


def test_old_prompts_and_lost_replicas_are_forgotten(monkeypatch):
    monkeypatch.setattr(policy_module, "_MOST_KEYS", 2 * len(chat(text(1))))
    policy, loads = holding(), {"a": 0, "b": 1}
    for seed in 1, 2, 1, 3:
        policy.note("b", chat(text(seed)))
    assert [policy.ranked(chat(text(seed)), loads)[0] for seed in (1, 2, 3)] == [*"bab"]
    policy.keep_only(["a"])
    assert policy.ranked(chat(text(1)), loads)[0] == "a"


def test_whatever_names_a_reply_finds_its_replica():
    owners, response, completion = Owners(), new_response_id(), new_id("chatcmpl-")
    assert not owners.note("a", b":\n\n")
    assert owners.note("a", b"event: x\ndata: " + encode_json({"response": {"id": response}}))
    assert owners.note("b", encode_json({"id": completion}))
    reference = {"type": "item_reference", "id": item_id("msg", response, 2)}
    for path, body, owner in [
        (f"/v1/responses/{response}/input_items", {}, "a"),
        ("/v1/responses", {"previous_response_id": response}, "a"),
        ("/v1/responses", {"input": [reference]}, "a"),
        ("/v1/chat/completions/control", {"id": completion}, "b"),
        ("/v1/responses", {"previous_response_id": new_response_id()}, ""),
    ]:
        assert owners.of(stems_in(path, body)) == owner


def test_metrics_are_told_apart_by_replica():
    def report(count):
        return f'# HELP x:a A.\n# TYPE x:a gauge\nx:a {count}\n# HELP x:b B.\nx:b{{tier="ram"}} 7\n'

    assert merged({"two": report(2), "one": report(1)}).splitlines() == [
        "# HELP x:a A.",
        "# TYPE x:a gauge",
        'x:a{replica="one"} 1',
        'x:a{replica="two"} 2',
        "# HELP x:b B.",
        'x:b{replica="one",tier="ram"} 7',
        'x:b{replica="two",tier="ram"} 7',
    ]
