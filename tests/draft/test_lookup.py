"""The lookup that the governor asks: its index, its history and its trees."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.drafts import Drafters, accepted, reply_to

from stretto.core.drafting import DraftOptions
from stretto.draft.lookup.history import History
from stretto.draft.lookup.text import REACH, Text


def novel(count, seed=0):
    return random.Random(seed).sample(range(100, 50_000), count)


def state(text):
    return text.tokens, text._links, text._heads, text._keys


@pytest.mark.parametrize("count", [200, 20_000])
def test_an_index_is_the_same_in_bulk_and_token_by_token(count):
    tokens = random.Random(1).choices(range(-1, 30), k=count)
    whole, stepwise = Text(tokens), Text()
    for token in tokens:
        stepwise.extend([token])
    assert state(whole) == state(stepwise)


def test_cutting_an_index_undoes_it():
    tokens = random.Random(2).choices(range(5), k=600)
    text = Text(tokens)
    text.cut(400)
    assert state(text) == state(Text(tokens[:400]))


@pytest.mark.parametrize("count", [3000, 700_000])
@pytest.mark.parametrize("length", [4, 11, 12, 31, 40])
def test_a_long_match_is_found_behind_many_short_ones(count, length):
    passage = [*novel(length - 2), 1, 2]
    filler = [3, 1, 2] * (count // 3)
    text = Text([7, *passage, 9, *filler, 8, *passage])
    assert text.find(text.ending())[0] == (min(length, REACH), REACH + 1 + length)


def test_nothing_is_proposed_for_new_text():
    assert Drafters().tree("lookup", reply_to(novel(500)), floor=0) == []


def test_a_copy_goes_as_deep_as_the_depth_and_the_floor_allow():
    text = novel(200)
    drafters, reply = Drafters(), reply_to(text + text[:40])
    assert [guess.token for guess in drafters.tree("lookup", reply, 20)] == text[40:60]
    tree, reached = drafters.tree("lookup", reply, floor=0.6), 1.0
    for guess in tree:
        reached *= guess.evidence.prior
    assert reached >= 0.6 > reached * tree[-1].evidence.prior


def test_evidence_grows_along_a_match():
    text = novel(100)
    tree = Drafters().tree("lookup", reply_to(text + text[:2]), floor=0)
    priors = [guess.evidence.prior for guess in tree]
    assert priors == sorted(priors) and priors[0] < 0.5 and priors[-1] > 0.95


def test_the_tree_forks_where_occurrences_disagree():
    a, b, c, d = (novel(6, seed) for seed in range(4))
    prompt = [1, *a, *b, *c, 2, *a, *b, *c, 3, *a, *b, *d, 4, *a]
    tree = Drafters().tree("lookup", reply_to(prompt), floor=0.01)
    assert accepted(tree, b + c) == accepted(tree, b + d) == 12
    common, rare = (guess.evidence for guess in tree if guess.parent == len(b) - 1)
    assert common.prior > rare.prior and common.kind != rare.kind


def test_a_repeating_text_is_continued_past_its_end():
    tree = Drafters().tree("lookup", reply_to([1, 2, 3] * 15), 30)
    assert accepted(tree, [1, 2, 3] * 10) == 30


@pytest.mark.parametrize(("removed", "added"), [(0, 1), (0, 3), (1, 1), (1, 3), (2, 2)])
def test_a_changed_name_costs_only_its_own_tokens(removed, added):
    # So few different tokens that short matches point everywhere.
    text = random.Random(3).choices(range(12), k=400)
    answer = [*text[:100], *novel(added), *text[100 + removed : 130]]
    drafters, reply = Drafters(), reply_to(text + answer[:60])
    assert len(drafters.steps("lookup", reply, answer[60 : 100 + added])) == added
    assert accepted(drafters.tree("lookup", reply, floor=0.001), answer[100 + added :]) >= 8


@pytest.mark.parametrize(("removed", "added"), [(9, 0), (12, 7), (3, 30)])
def test_a_copy_is_picked_up_one_token_after_a_larger_change(removed, added):
    text = novel(300)
    text[200:] = [token for _ in range(50) for token in (text[100 + removed], 5)]
    drafters, reply = Drafters(), reply_to(text + text[:60])
    drafters.steps("lookup", reply, [*text[60:100], *range(10, 10 + added), text[100 + removed]])
    assert accepted(drafters.tree("lookup", reply, floor=0.01), text[101 + removed :]) >= 8


def test_tokens_that_a_ban_took_back_are_forgotten():
    drafters, reply = Drafters(), reply_to(novel(50))
    reply.tokens += [1, 2, 3, 4, 5, 6]
    drafters.tree("lookup", reply)
    reply.tokens[52:] = [7, 8, 9, 1, 2]
    tree = drafters.tree("lookup", reply, 3, 0)
    assert [guess.token for guess in tree] == [7, 8, 9]


_TOKENS = st.lists(st.integers(0, 3), max_size=40)


@given(_TOKENS, _TOKENS, st.lists(st.tuples(st.integers(0, 12), _TOKENS), max_size=12), st.data())
def test_every_tree_is_well_formed(prompt, prediction, changes, data):
    drafters = Drafters()
    drafters.finish(reply_to(prompt + prediction))
    reply = reply_to([0, *prompt], options=DraftOptions(prediction=tuple(prediction)))
    for cut, added in changes:
        kept = max(len(reply.tokens) - cut, reply.prompt_tokens)
        reply.tokens[kept:] = added + prediction * data.draw(st.integers(0, 1))
        for name in drafters.all:
            drafters.tree(name, reply, data.draw(st.integers(1, 64)), 0)
    drafters.finish(reply)


def test_earlier_requests_serve_only_their_tenant():
    drafters, text = Drafters(), novel(100)
    drafters.finish(reply_to(text, "ann"))
    for tenant, found in ("ann", 20), ("bob", 0), ("", 0), (None, 0):
        assert (
            accepted(drafters.tree("lookup", reply_to(text[:30], tenant), 20), text[30:]) == found
        )


@pytest.mark.parametrize(("tenant", "stages"), [(None, None), ("", ())])
def test_a_private_or_undrafted_request_is_not_kept(tenant, stages):
    drafters, text = Drafters(), novel(100)
    drafters.finish(reply_to(text, tenant, DraftOptions(stages)))
    assert drafters.tree("lookup", reply_to(text[:30])) == []
    assert drafters.tree("lookup", reply_to(text[:30], None)) == []


def test_a_guess_ends_where_an_earlier_request_did():
    drafters, text = Drafters(), novel(50)
    drafters.finish(reply_to(text))
    drafters.finish(reply_to(novel(50, 1)))
    assert [guess.token for guess in drafters.tree("lookup", reply_to(text[:45]))] == text[45:]


def test_the_same_prompt_in_an_earlier_request_is_no_second_witness():
    drafters, passage = Drafters(), novel(10)
    prompt = [*novel(40, 1), *passage, 7]
    reply = [*prompt, 8, *passage[:3]]
    alone = drafters.tree("lookup", reply_to(reply))
    drafters.finish(reply_to(prompt))
    assert drafters.tree("lookup", reply_to(reply)) == alone != []


def test_a_resent_conversation_is_kept_once():
    history, text = History(), novel(20_000)
    for turn in range(1, 41):  # with a first line that changes its length
        history.add("", [*range(turn), *text[: 500 * turn]])
    assert len(history.of("")) < 1.3 * len(text)
    for end in range(40, len(text), 97):
        (length, place), *_ = history.of("").find(Text(text[end - 40 : end]).ending())
        assert (length, history.of("").tokens[place]) == (REACH, text[end])


def test_the_history_is_bounded_and_keeps_the_newest():
    history = History(most_each=4095, most_in_all=16_384)
    for number in range(300):
        tenant, text = f"key {number % 50 * (number % 2)}", novel(1 + number * 37 % 6000, number)
        history.add(tenant, text)
        rooms = [past.text.room for past in history._pasts.values()]
        assert history.room == sum(rooms) <= 16_384 and max(rooms) <= 4096
        if len(text) > 20:
            assert history.of(tenant).find(Text(text[-20:-1]).ending())[0][0] >= 19
