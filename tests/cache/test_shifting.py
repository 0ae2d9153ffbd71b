"""Context shift, cache reuse and self-extend.

With one block, a key depends on its token and position alone. So there, what has been moved must
equal what is computed afresh.
"""

import re

import numpy as np
import pytest
from support.engines import ask, random_tokens, running
from support.fixtures import converted
from support.models import TINY, cpu, log_softmax, reference, tiny_variant

from stretto.core.batch import Batch, Capacity, Move, Span, place
from stretto.core.errors import ContextExceededError
from stretto.core.serving import ServingSettings
from stretto.core.settings import CACHE_TYPES, EngineSettings
from stretto.engine.model import open_network
from stretto.weights.model_file import ModelFile

PROMPT = random_tokens(400)


@pytest.fixture(scope="module")
def shallow(tmp_path_factory):
    later = [name for name in ModelFile.open(TINY).tensors if re.match(r"blk\.[1-9]", name)]
    path = tmp_path_factory.mktemp("shallow") / "model.gguf"
    return tiny_variant(path, {"llama.block_count": 1}, dict.fromkeys(later))


def assert_alike(bits, expected):
    assert [each[0] for each in bits] == [each[0] for each in expected]
    assert [each[1] for each in bits] == pytest.approx([each[1] for each in expected], abs=0.02)


def after_a_move(backend, turns):
    """The logits after 30 of 100 tokens have been dropped, in pages that overlap."""
    old, new, kept = [0, 1, 2, 3], [3, 1, 0], [*range(5), *range(35, 100)]
    backend.allocate(Capacity(4))
    backend.run(Batch([Span(PROMPT[:100], 0, old, 0)]))
    targets = [place(new, index) for index in range(70)]
    backend.move(Move([place(old, at) for at in kept], targets, [0] * 5 + [turns] * 65))
    backend.run(Batch([Span([7], 70, new, 1)]))
    return backend.logits(0)


@pytest.mark.parametrize("family", ["qwen3", "granite", "glm4moe", "deepseek2", "deepseek3"])
def test_a_move_agrees_with_the_reference(isa, family):
    network = open_network(converted(family), EngineSettings())
    expected, unturned = (after_a_move(reference(network), turns) for turns in (-30, 0))
    error = np.abs(after_a_move(cpu(network), -30) - expected).max()
    assert error < 0.1 * np.abs(unturned - expected).max()


@pytest.mark.parametrize("kind", CACHE_TYPES)
def test_a_move_keeps_every_cache_type(isa, kind, shallow):
    backend = cpu(open_network(shallow, EngineSettings()), cache_type_k=kind, cache_type_v=kind)
    moved, unturned = (after_a_move(backend, turns) for turns in (-30, 0))
    backend.run(Batch([Span([*PROMPT[:5], *PROMPT[35:100], 7], 0, [0, 1, 2], 1)]))
    error, scale = (np.linalg.norm(each - backend.logits(0)) for each in (moved, unturned))
    assert error < scale * (0.5 if "4" in kind or "5" in kind else 0.05)


@pytest.mark.parametrize("cache_ram", [0, 64])
@pytest.mark.parametrize("options", [{}, {"cache_prompt": False}, {"repeat_penalty": 1.0001}])
def test_a_reply_goes_on_past_the_context_without_reading_again(options, cache_ram, shallow):
    with running(shallow, context=128, context_shift=True, cache_ram=cache_ram) as service:
        run, rows = service.model.backend.run, []
        service.model.backend.run = lambda batch: rows.extend(batch.spans) or run(batch)
        answer = ask(service, PROMPT[:100], max_tokens=150, n_keep=9, n_discard=40, **options)
        assert (
            sum(len(span.tokens) for span in rows)
            == 100 + 149 + answer.usage.drafted - answer.usage.accepted
        )
        assert (answer.usage.reply_tokens, answer.usage.lossy) == (150, ("context_shift",))
        keep, history = 9 + service.model.tokenizer.adds_bos, PROMPT[:100] + answer.tokens
    with running(shallow) as service:
        for length, discarded in (127, 0), (128, 40), (167, 40), (168, 80), (249, 160):
            cut = history[:keep] + history[keep + discarded : length]
            (_, _, expected), (_, _, found) = ask(service, cut).bits[0], answer.bits[length - 100]
            assert_alike(found, expected)


def test_the_noise_goes_on_after_a_shift(shallow):
    with running(shallow, context=64, context_shift=True) as service:
        native, python = (
            ask(service, PROMPT[:10], max_tokens=200, temperature=50, **options).tokens
            for options in ({}, {"repeat_penalty": 1.0000001})
        )
    assert native == python


def test_a_long_prompt_is_cut_and_the_next_turns_hit(shallow):
    with running(shallow, context=128, context_shift=True) as service:
        history, previous = PROMPT[:300], 0
        for turn in range(12):
            answer = ask(service, history, n_keep=20)
            read = answer.usage.prompt_tokens - answer.cached
            assert answer.usage.lossy == ("context_shift",) and answer.usage.prompt_tokens < 128
            assert read == len(history) - previous or not turn
            assert_alike(answer.bits, ask(service, history, n_keep=20, cache_prompt=False).bits)
            previous = len(history) + len(answer.tokens) - 1
            history = history + answer.tokens + random_tokens(15, turn)
    with running(shallow, context=128) as service, pytest.raises(ContextExceededError):
        ask(service, PROMPT)


def test_later_runs_are_reused_only_by_those_who_ask(shallow, tmp_path):
    dropped = PROMPT[:40] + PROMPT[110:200] + PROMPT[250:] + [1, 2, 3]
    with running(shallow, tmp_path) as service:
        ask(service, PROMPT)
        assert ask(service, dropped, "another key", n_cache_reuse=50).cached == 0
        reused = ask(service, dropped, n_cache_reuse=50)
        assert (reused.cached, reused.usage.lossy) == (len(dropped) - 3, ("cache_reuse",))
    with running(shallow, tmp_path) as service:
        ask(service, PROMPT)
        assert ask(service, dropped, n_cache_reuse=50).usage.lossy
        exact = ask(service, dropped)
        assert (exact.cached, exact.usage.lossy) == (40, ())
        assert ask(service, PROMPT[:40] + PROMPT[300:], n_cache_reuse=101).cached == 40
    assert_alike(reused.bits, exact.bits)


def test_self_extend_groups_positions_by_its_definition(shallow):
    factor, width = 4, 48
    with running(shallow, group_factor=factor, group_width=width, batch=37) as service:
        assert ask(service, PROMPT[:20]).usage.lossy == ()
        answer = ask(service, PROMPT[:130], max_tokens=30)
        assert (answer.cached, answer.usage.lossy) == (0, ("self_extend",))
    backend, history = (
        reference(open_network(shallow, EngineSettings())),
        PROMPT[:130] + answer.tokens,
    )
    for length in 130, 144, 145, 159:
        grouped = (length - 1) // width * width
        spans = [
            Span([token], t, range(5), int(t == length - 1), lag=t - position)
            for t, token in enumerate(history[:length])
            for position in [t // factor if t < grouped else t - grouped + grouped // factor]
        ]
        backend.run(Batch(spans))
        token, logprob, _ = answer.bits[length - 130]
        assert logprob == pytest.approx(log_softmax(backend.logits(0))[token], abs=0.02)


@pytest.mark.parametrize("family", ["qwen35", "gemma3"])
def test_a_model_that_cannot_shift_says_so_and_stays_exact(family, caplog):
    serving = ServingSettings(defaults={"n_cache_reuse": 8})
    modes = {"context_shift": True, "group_factor": 2, "context": 128}
    with running(converted(family), None, serving, **modes) as service:
        answer = ask(service, PROMPT[:100], max_tokens=99)
    assert (answer.usage.reply_tokens, answer.usage.lossy) == (28, ())
    for mode in "context shift", "cache reuse", "self-extend":
        assert f"{mode} is off" in caplog.text
