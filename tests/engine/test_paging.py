"""Context paging: what a sequence sees, and all that must leave its bits alone."""

import io
import logging
import math
import queue
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import heads, vision
from support.engines import ask, random_tokens, running
from support.fixtures import TEXT, converted
from support.models import TINY, random_llama

from stretto.chat.options import Options
from stretto.core.batch import PAGE_TOKENS, pages_for
from stretto.core.draft_syntax import draft_settings, read_types
from stretto.core.errors import ModelError, StrettoError
from stretto.core.media import Run, Tile
from stretto.core.settings import EngineSettings
from stretto.engine.lossy.view import Paging, View
from stretto.engine.messages import Progress

FAMILIES = ["qwen3", "qwen35", "gemma3"]  # dense, hybrid and windowed
PROMPT = random_tokens(1100)
NO_DRAFTS = draft_settings(read_types("none"))
LONG = {"max_tokens": 150}  # past two scorings


def paged(name, folder=None, **settings):
    if settings.get("kvflash_policy") == "drafter":
        settings["prefill_drafter"] = str(TINY)
    return running(converted(name), folder, **{"kvflash": 512} | settings)


@given(
    st.sampled_from([512, 768, 1024, 4096]),
    st.integers(0, 20_000),
    st.lists(st.integers(0, 700), unique=True),
)
def test_no_token_sees_more_than_the_resident_ones(tokens, position, ranking):
    paging = Paging(tokens, "qk", 64)
    if not (resident := paging.resident(position, ranking)):
        assert position < tokens
        return
    chosen, recent, *_ = resident
    end = position + View(paging._replace(policy="lru"), 1).room(position)
    assert len(chosen) + pages_for(end) - recent == tokens // PAGE_TOKENS
    assert [*chosen] == sorted({0, 1, *chosen}) and chosen[-1] < recent
    assert position - recent * PAGE_TOKENS >= tokens // 4
    assert {*[page for page in ranking if page < recent][:8]} <= {*chosen}


def test_scorings_are_tau_apart_and_rarer_in_a_long_history():
    def positions(view, count):
        for _ in range(count):
            yield view.due
            view.choose(view.due, None)

    paging = Paging(512, "qk", 100)
    assert [*positions(View(paging, 900, 880), 6)] == [512, 640, 768, 880, 1000, 1100]
    assert [*positions(View(paging, 10, 0), 2)] == [512, 612]
    by_scorer = View(paging._replace(policy="drafter"), 9000, 0)
    assert [*positions(by_scorer, 3)] == [9000 - 128, 9200, 9404]


def test_the_best_pages_are_stressed_from_the_question_to_the_next_scoring():
    view = View(Paging(512, "drafter", 64), 2068, 2048)
    view.choose(2048, [64, 9, 30, 7, 12])  # the first is the question's own
    view.choose(following := view.due, [9, 30, 7])
    for position in 2048, following - 1:
        assert view.resident(position)[2:] == ((9, 30, 7), pytest.approx(math.log(4)))
    assert view.resident(2047).stressed == view.resident(following).stressed == ()


@pytest.mark.parametrize("name", TEXT)
def test_every_family_pages_and_a_whole_pool_changes_no_bit(name, tmp_path):
    prompt, settings = PROMPT[:750], {"context": 768, "draft": NO_DRAFTS}
    with running(converted(name), **settings) as service:
        exact, grows = ask(service, prompt), service.model.layout.page_bytes > 0
    with paged(name, tmp_path, kvflash=768, **settings) as service:
        whole = ask(service, prompt)
    assert (whole.bits, whole.usage.lossy) == (exact.bits, ())
    with paged(name, tmp_path, **settings) as service:
        lossy, short = ask(service, prompt), ask(service, prompt[:500])
    assert (lossy.bits != exact.bits) == grows == (lossy.usage.lossy == ("context_paging",))
    assert short.usage.lossy == ()


def test_a_reply_is_exact_up_to_the_resident_tokens(tmp_path):
    with running(converted("qwen3")) as service:
        exact = ask(service, PROMPT[:500], max_tokens=14)
    with paged("qwen3", tmp_path) as service:
        within, beyond = (ask(service, PROMPT[:500], max_tokens=count) for count in (13, 14))
    assert (within.bits, within.usage.lossy) == (exact.bits[:13], ())
    assert beyond.bits[13] != exact.bits[13] and beyond.usage.lossy == ("context_paging",)


@pytest.mark.parametrize("policy", ["qk", "drafter", "lru"])
@pytest.mark.parametrize("name", FAMILIES)
def test_company_chunks_drafts_and_the_file_change_no_bit(name, policy, tmp_path):
    prompts = [PROMPT, random_tokens(700, 1), random_tokens(470, 2)]
    with paged(name, kvflash_policy=policy, draft=NO_DRAFTS) as service:
        alone = [ask(service, prompt, **LONG) for prompt in prompts]
    drafting = draft_settings(read_types("draft-simple"), str(converted(name)))
    settings = {"batch": 37, "threads": 2, "draft": drafting, "kvflash_policy": policy}
    with paged(name, tmp_path, **settings) as service, ThreadPoolExecutor(3) as users:
        together = [*users.map(lambda prompt: ask(service, prompt, **LONG), prompts)]
    assert [each.bits for each in together] == [each.bits for each in alone]
    assert all(each.usage.accepted > 50 for each in together)


@pytest.mark.parametrize("name", heads.HEADS)
def test_nor_does_a_head_with_its_trees(name):
    target, head = heads.target(name), str(heads.head(name) or "")
    with running(target, kvflash=512, draft=NO_DRAFTS) as service:
        plain = ask(service, PROMPT[:700], **LONG)
    with running(target, kvflash=512, draft=draft_settings(read_types("auto"), head)) as service:
        assert ask(service, PROMPT[:700], **LONG).bits == plain.bits


@pytest.mark.parametrize("name", FAMILIES)
def test_nor_does_preemption(name):
    prompts = [PROMPT[:600], random_tokens(600, 1)]
    with paged(name) as service:
        alone = [ask(service, prompt, **LONG).bits for prompt in prompts]
    with paged(name, context=1280, cache_ram=0) as service, ThreadPoolExecutor(2) as users:
        assert [*users.map(lambda prompt: ask(service, prompt, **LONG).bits, prompts)] == alone


def test_each_policy_chooses_in_its_own_way():
    def reply(policy):
        with paged("qwen3", kvflash_policy=policy) as service:
            return repr(ask(service, PROMPT).bits)

    assert len({reply("qk"), reply("drafter"), reply("lru")}) == 3


@pytest.mark.parametrize("name", FAMILIES)
def test_history_is_not_read_again_even_after_a_restart(name, tmp_path):
    def turn(*texts):
        roles = "user", "assistant", "user"
        return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]

    document = "It was a dark and stormy night. " * 50 + "\n\nWhat kind of night was it, then?"
    with paged(name, tmp_path) as service:
        first, again = ask(service, turn(document)), ask(service, turn(document))
        later = ask(service, turn(document, "Dark.", "And?"))
    length = first.usage.prompt_tokens
    assert length > 700 and again.bits == first.bits
    assert length - 64 < again.cached < length - 8  # only the question, to choose its pages
    assert later.cached >= length - 1
    with paged(name, tmp_path) as service:
        assert ask(service, turn(document)).bits == first.bits
        assert ask(service, turn(document, "Dark.", "Or?")).cached >= length - 1


def test_paged_state_never_serves_an_exact_request(tmp_path):
    with running(converted("qwen3")) as service:
        exact = ask(service, PROMPT)
    with paged("qwen3", tmp_path) as service:
        lossy = ask(service, PROMPT)
        service.engine.slots.save("", lossy.usage.slot, saved := io.BytesIO())
    with running(converted("qwen3"), tmp_path) as service:
        restored = service.engine.slots.restore("", 0, io.BytesIO(saved.getvalue()))
        assert restored.computed == restored.tokens and ask(service, PROMPT).bits == exact.bits
    with paged("qwen3") as service:
        assert service.engine.slots.restore("", 0, io.BytesIO(saved.getvalue())).computed == 0
        assert ask(service, PROMPT).bits == lossy.bits


def test_a_slot_whose_state_is_lost_is_computed_with_paging():
    with running(converted("qwen35")) as service:
        exact = ask(service, PROMPT)
        service.engine.slots.save("", exact.usage.slot, saved := io.BytesIO())
    with paged("qwen35") as service:
        lossy = ask(service, PROMPT, cache_prompt=False)
        assert service.engine.slots.restore("", 0, io.BytesIO(saved.getvalue())).computed > 1000
        found = ask(service, PROMPT)
    assert found.cached > 900 and found.bits == lossy.bits != exact.bits


def test_a_ban_rewinds_across_a_scoring():
    with paged("qwen3", draft=NO_DRAFTS) as service:
        free = ask(service, PROMPT, **LONG)
        banned = service.model.tokenizer.decode(free.tokens[58:70]).replace("\ufffd", "")[:1]
        held = ask(service, PROMPT, banned_strings=[banned], **LONG)
    assert banned in free.text and banned not in held.text and len(held.tokens) > 100


@pytest.mark.parametrize("name", ["smolvlm", "qwen35", "gemma3"])
@pytest.mark.parametrize("after", [0, 5, 300])
def test_images_anywhere(name, after):
    def reply(**settings):
        settings |= {"projector": str(vision.projector(name)), "kvflash": 512}
        with running(vision.language(name), **settings) as service:
            tile = Tile(vision.cases(name)["square"]["tiles"][0].values)
            rows = service.model.encoder.rows(tile)
            side = round(rows**0.5) if name == "qwen35" else 0
            media = ((638, Run(tile, rows, 0, side, 0, side, name == "gemma3")),)
            return ask(service, PROMPT[: 638 + rows + after], media=media)

    assert reply().bits == reply(batch=19).bits


def test_a_cancelled_request_leaves_nothing_behind():
    with paged("qwen3", kvflash_policy="drafter", cache_ram=0) as service:
        inbox, options = queue.SimpleQueue(), Options.parse({"cache_prompt": False})
        request = replace(service.request(PROMPT, options), reports_progress=True)
        ticket = service.engine.submit(request, inbox.put)
        while isinstance(event := inbox.get(timeout=60), Progress) and event.computed < 970:
            pass
        ticket.cancel()
        assert len(ask(service, PROMPT, cache_prompt=False).tokens) == 8
        assert service.engine.pages_in_use == 0


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="needs Linux")
def test_only_resident_pages_stay_mapped(tmp_path):
    path, sizes = random_llama(tmp_path / "wide.gguf", ["Q8_0"], blocks=24), []

    def sink(event):  # on the engine's thread, between two steps
        mappings = Path("/proc/self/smaps").read_text().partition(f"{tmp_path}/cache")[2]
        sizes.append(int(re.search(r"Rss:\s*(\d+)", mappings)[1]) * 1024)
        inbox.put(event)

    with running(path, tmp_path / "cache", context=8192, kvflash=1024) as service:
        inbox, options = queue.SimpleQueue(), Options.parse({"max_tokens": 2, "ignore_eos": True})
        service.engine.submit(service.request(random_tokens(8000), options), sink)
        inbox.get(timeout=120)
        whole = 250 * service.model.layout.page_bytes
    assert whole / 16 < sizes[0] < whole / 2  # the system maps some neighbours too


def test_sizes(tmp_path):
    for asked, taken in (513, 768), (-1, 2048):
        with paged("qwen3", tmp_path, kvflash=asked) as service:
            assert service.model.paging.tokens == taken


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=400_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(ModelError, match=r"cannot keep pages in .* needs .* free.*--cache-disk 0"):
        paged("qwen3", tmp_path)


def test_modes_that_move_keys_are_off(caplog):
    with caplog.at_level(logging.WARNING), paged("qwen3", context_shift=True):
        assert "context shift is off: it cannot be combined with --kvflash" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kvflash": 100}, "at least 512"),
        ({"kvflash": 512, "kvflash_policy": "best"}, "qk, drafter, lru"),
        ({"kvflash": 512, "kvflash_policy": "drafter"}, "name one with --prefill-drafter"),
        ({"kvflash_tau": 0}, "from 1 up"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(StrettoError, match=message):
        EngineSettings(**settings)
