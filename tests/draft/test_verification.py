"""Whatever is drafted, the reply has the same bits."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
from support.adapters import random_lora
from support.engines import ask, random_tokens, running
from support.fixtures import TEXT, converted
from support.models import TINY

from stretto.core.drafting import DraftOptions, DraftSettings, Stage
from stretto.draft.tree import ROOT, Evidence, Guess
from stretto.engine import speculation

NONE = DraftSettings(DraftOptions(stages=()))
NAMED = DraftSettings(DraftOptions(stages=(Stage("suffix"),)))


class RandomTrees:
    """Hides some of the true continuation on a random path among wrong guesses."""

    is_free = True

    def __init__(self, name, truths):
        self.name, self._truths, self._rng = name, truths, random.Random(0)

    def propose(self, asks):
        return [self._tree(ask) for ask in asks]

    def _tree(self, ask):
        rng, reply, tree = self._rng, ask.reply, []
        truth = self._truths[tuple(reply.tokens[: reply.prompt_tokens])]
        truth = truth[len(reply.tokens) - reply.prompt_tokens :]
        depths, right = {ROOT: 0}, ROOT
        for _ in range(rng.choice([0, 3, 10, 60])):
            parent = right if (is_right := rng.random() < 0.6) else rng.choice(list(depths))
            depth = depths[parent]
            token = truth[depth] if is_right and depth < len(truth) else rng.randrange(256)
            if depth < ask.depth and not any(guess[:2] == (token, parent) for guess in tree):
                tree.append(
                    Guess(token, parent, Evidence(kind := rng.randrange(9), 0.9 + kind / 99))
                )
                depths[len(tree) - 1] = depth + 1
                right = len(tree) - 1 if is_right else right
        return tree

    def finish(self, reply):
        pass

    def close(self):
        pass


@cache
def prompts():
    shared = random_tokens(240)
    return [shared + random_tokens(5, 1), shared[:100] + random_tokens(9, 2), random_tokens(20, 3)]


def assert_same_replies(monkeypatch, path, options, draft=NAMED, **settings):
    """Alone and together; then the next turn, which reads what the drafts have left."""
    cases = [
        (prompt, {"max_tokens": 70} | own) for prompt, own in zip(prompts(), options, strict=True)
    ]
    with running(path, draft=NONE, **settings) as service:
        expected = [ask(service, prompt, **own) for prompt, own in cases]
        turns = [
            [*prompt, *each.tokens, 1] for (prompt, _), each in zip(cases, expected, strict=True)
        ]
        sequels = [ask(service, turn, max_tokens=1, n_keep=3).bits for turn in turns]
    truths = {tuple(prompt): each.tokens for (prompt, _), each in zip(cases, expected, strict=True)}
    drafter = RandomTrees("suffix" if draft is NAMED else "random", truths)
    monkeypatch.setattr(speculation, "drafters_of", lambda *_: [drafter])
    with running(path, draft=draft, **settings) as service, ThreadPoolExecutor(3) as pool:
        answers = [ask(service, cases[0][0], **cases[0][1])]
        answers += pool.map(lambda case: ask(service, case[0], **case[1]), cases)
        assert [each[:2] for each in answers] == [each[:2] for each in expected[:1] + expected]
        if not settings.get("context_shift"):
            assert [ask(service, turn, max_tokens=1).bits for turn in turns] == sequels
    assert 0 < sum(each.usage.accepted for each in answers) < sum(e.usage.drafted for e in answers)


GREEDY_AND_SEEDED = [{"temperature": 0}, {"temperature": 1.5, "seed": 3}, {"repeat_penalty": 1.3}]


@pytest.mark.parametrize("family", TEXT)
def test_random_trees_change_nothing_on_any_family(family, monkeypatch):
    assert_same_replies(monkeypatch, converted(family), GREEDY_AND_SEEDED, threads=2)


@pytest.mark.parametrize("family", ["qwen3", "qwen35", "gemma4"])
@pytest.mark.parametrize("kind", ["f16", "q8_0", "q5_1"])
def test_nor_with_any_kernels_in_a_crowded_pool(isa, family, kind, monkeypatch):
    settings = {"cache_type_k": kind, "cache_type_v": kind, "context": 352, "cache_ram": 0}
    assert_same_replies(monkeypatch, converted(family), GREEDY_AND_SEEDED, batch=40, **settings)


@pytest.mark.parametrize("family", ["qwen3", "qwen35", "gemma3"])
@pytest.mark.parametrize("draft", [NAMED, DraftSettings()], ids=["named", "governed"])
def test_nor_under_grammars_bans_stops_and_adapters(family, draft, monkeypatch, tmp_path):
    lora = str(random_lora(tmp_path / "lora.gguf", converted(family), 0, 4))
    options = [
        {"banned_strings": ["e", "t t", "an"], "mirostat": 2},
        {"regex": "([a-z]{1,5}, then )+", "lora": [{"id": 0, "scale": 0.5}]},
        {"stop": ["ing", "zq"], "dry_multiplier": 1, "xtc_probability": 0.5},
    ]
    assert_same_replies(monkeypatch, converted(family), options, draft, lora=((lora, 1.0),))


@pytest.mark.parametrize(
    "settings", [{"group_factor": 2, "group_width": 24}, {"context": 256, "context_shift": True}]
)
def test_nor_past_the_context(settings, monkeypatch):
    options = [own | {"cache_prompt": False} for own in GREEDY_AND_SEEDED]
    assert_same_replies(monkeypatch, TINY, options, **settings)
