"""Saving, restoring and erasing slots, on every kind of state."""

import io
import random
import threading

import pytest
from support.engines import ask, random_tokens, running
from support.fixtures import converted
from support.models import FIXTURE, TINY, tiny_variant

from stretto.cache import slot_file
from stretto.cache.slot_file import SlotFileError

PROMPT = random_tokens(150)


@pytest.fixture(params=["qwen3", "qwen35", "gemma3"])
def path(request):
    return converted(request.param)


def saved(service, tenant=""):
    service.engine.slots.save(tenant, 0, file := io.BytesIO())
    return file.getvalue()


def restore(service, data, slot=0):
    return service.engine.slots.restore("", slot, io.BytesIO(data))


@pytest.mark.parametrize("cache_ram", [0, 64])
def test_a_restored_slot_is_not_read_again(path, cache_ram):
    with running(path, cache_ram=cache_ram) as service:
        before, data = ask(service, PROMPT), saved(service)
    with running(path) as service:
        assert restore(service, data, 2) == (157, 0)
        assert ask(service, [*PROMPT, *before.tokens, 5]).cached == 157
        after = ask(service, PROMPT)
    assert (after.bits, after.cached) == (before.bits, 149)


def test_a_file_of_other_numerics_is_computed_from_its_tokens(path):
    with running(path, cache_type_k="q8_0") as service:
        ask(service, PROMPT)
        data = saved(service)
    with running(path) as service:
        assert restore(service, data) == (157, 157)
        answer = ask(service, PROMPT)
        assert (answer.bits, answer.cached) == (ask(service, PROMPT, cache_prompt=False).bits, 149)


def test_a_file_of_the_first_version_opens_whole():
    data = (FIXTURE / "slot-v1.bin").read_bytes()
    header = slot_file.read_header(file := io.BytesIO(data))
    assert (header.tokens, header.marks) == (list(range(1, 41)), [39])
    assert [piece.end for piece in slot_file.check_pieces(file, header)] == [32, 40]
    with running(TINY) as service:
        assert restore(service, data).tokens == 40
        answer = ask(service, prompt := list(range(1, 45)))
        assert (answer.cached, answer.bits) == (40, ask(service, prompt, cache_prompt=False).bits)


def test_any_damage_is_refused_and_changes_nothing(path):
    rng = random.Random(0)
    with running(path) as service:
        expected, data = ask(service, PROMPT).bits, saved(service)
    with running(path) as service:
        for at in [*range(0, 40, 3), *rng.sample(range(len(data)), 40), len(data) - 1]:
            for damaged in data[:at], data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]:
                with pytest.raises(SlotFileError):
                    restore(service, damaged)
        answer = ask(service, PROMPT)
    assert (answer.bits, answer.cached) == (expected, 0)


def test_a_file_that_does_not_fit_is_refused_by_its_cause(tmp_path):
    with running(TINY) as service:
        ask(service, PROMPT)
        data, texts = saved(service), service.model.file.metadata["tokenizer.ggml.tokens"]
    with running(TINY, context=100) as service, pytest.raises(SlotFileError, match="-c is 100"):
        restore(service, data)
    swapped = {"tokenizer.ggml.tokens": [texts[1], texts[0], *texts[2:]]}
    other = tiny_variant(tmp_path / "other.gguf", swapped)
    with running(other) as service, pytest.raises(SlotFileError, match="vocabulary"):
        restore(service, data)


def test_erasing_forgets_what_no_other_conversation_shares(path, tmp_path):
    other = PROMPT[:70] + [300] * 30
    with running(path, tmp_path) as service:
        ask(service, other), ask(service, PROMPT)
    with running(path, tmp_path) as service:
        ask(service, PROMPT)
        assert service.engine.slots.erase("another key", 0) == 0
        assert [service.engine.slots.erase("", 0) for _ in range(2)] == [157, 0]
        assert ask(service, PROMPT).cached <= 70
        assert ask(service, other).cached == 99


def test_a_slot_holds_nothing_for_another_key():
    with running(TINY) as service:
        ask(service, PROMPT)
        assert restore(service, saved(service, "another key")) == (0, 0)


def test_lossy_state_is_saved_as_its_tokens():
    with running(TINY, context=128, context_shift=True) as service:
        ask(service, PROMPT[:120], max_tokens=20)
        count, computed = restore(service, saved(service))
    assert count >= computed > 60


def test_a_save_waits_for_the_slot_to_be_idle():
    with running(TINY) as service:
        reply = threading.Thread(target=ask, args=(service, PROMPT), kwargs={"max_tokens": 900})
        reply.start()
        while not service.engine.status.slots(""):
            pass
        assert service.engine.slots.save("", 0, io.BytesIO()) == 150 + 899
        reply.join()


@pytest.mark.parametrize("longer", [10, 11, 20])
def test_a_slot_is_saved_without_the_state_of_a_longer_sequence(path, longer):
    """The two end in one page, which has the checkpoints of both."""
    with running(path) as service:
        ask(service, PROMPT, max_tokens=longer)
        following = [*PROMPT, *ask(service, PROMPT, max_tokens=4).tokens[:-1], 5]
        data = saved(service)
    with running(path) as service:
        restore(service, data)
        answer = ask(service, following)
        assert answer.bits == ask(service, following, cache_prompt=False).bits
        assert answer.cached == 153
