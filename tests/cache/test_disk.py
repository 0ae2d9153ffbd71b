"""The disk tier. Whatever goes wrong with it costs at most a miss."""

import errno
import json
import os
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing
from functools import partial

import pytest
from support.adapters import random_lora
from support.engines import ask, random_tokens, running
from support.fixtures import converted
from support.models import TINY, tiny_variant
from support.server import run_stretto
from support.waiting import until

from stretto.cache.disk import files
from stretto.cache.disk.index import FOLDER
from stretto.cache.disk.tier import Pace
from stretto.weights.model_file import ModelFile

PROMPT = random_tokens(200)


def pieces(folder):
    return sorted((folder / FOLDER).glob("??/*"))


def remembered(folder, path=TINY, prompt=PROMPT, **settings):
    """A start, a request and a stop."""
    with running(path, folder, **settings) as service:
        return ask(service, prompt)


eventually = partial(until, seconds=30)


@pytest.mark.parametrize("length", [2, 31, 32, 33, 200])
def test_a_prompt_of_any_length_survives_a_restart(length, tmp_path):
    before, after = (remembered(tmp_path, prompt=PROMPT[:length]) for _ in range(2))
    assert (before.cached, after.cached, after.bits) == (0, length - 1, before.bits)
    assert remembered(tmp_path, prompt=[*PROMPT[: length - 1], 300, 301]).cached == length - 1


def test_a_shared_prefix_is_stored_once_and_privately(tmp_path):
    with running(TINY, tmp_path / "cache") as service:
        for user in range(5):
            ask(service, PROMPT[:192] + [300 + user] * 5)
    assert len(pieces(tmp_path / "cache")) == 6 + 5
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.rglob("*"))


def test_a_page_that_grows_replaces_its_shorter_self(tmp_path):
    for length in 5, 10, 20:
        with running(TINY, tmp_path) as service:
            ask(service, PROMPT[:length], max_tokens=1)
    assert len(pieces(tmp_path)) == 1


def test_with_no_ram_for_prefixes_the_disk_serves_them(tmp_path):
    with running(TINY, tmp_path, cache_ram=0) as service:
        before = ask(service, PROMPT)
        eventually(lambda: service.engine.pages_in_use == 0)
        assert ask(service, PROMPT).bits == before.bits
        assert service.engine.status.totals.disk_tokens == len(PROMPT) - 1


def test_cache_ram_bounds_what_is_idle_though_the_pool_has_room():
    with running(TINY, cache_ram=1, context=2**16) as service:
        for seed in range(12):
            ask(service, random_tokens(900, seed), max_tokens=1)
        page_bytes = service.model.layout.page_bytes
        eventually(lambda: 2**20 - page_bytes < service.engine.pages_in_use * page_bytes <= 2**20)


def test_the_budget_holds_and_the_least_recently_used_go_first(tmp_path):
    with running(TINY) as service:
        length = 2**20 // service.model.layout.page_bytes // 4 * 32
    prompts = [random_tokens(length, seed) for seed in range(6)]
    for prompt in prompts[1:]:
        for each in prompts[0], prompt:
            remembered(tmp_path, prompt=each, cache_disk=1)
        assert sum(path.stat().st_blocks * 512 for path in (tmp_path / FOLDER).rglob("*")) < 1.4e6
        assert sum(path.stat().st_size for path in pieces(tmp_path)) <= 2**20
    found = [remembered(tmp_path, prompt=prompts[n], cache_disk=1).cached for n in (0, 5, 1)]
    assert found[:2] == [length - 1] * 2 and found[2] < 32


@pytest.mark.parametrize("options", [{}, {"banned_strings": ["e"]}])
def test_a_request_that_declines_the_cache_neither_reads_nor_writes(options, tmp_path):
    remembered(tmp_path)
    stored = pieces(tmp_path)
    with running(TINY, tmp_path) as service:
        assert ask(service, PROMPT + [7] * 99, cache_prompt=False, **options).cached == 0
        assert service.engine.pages_in_use == 0
    assert pieces(tmp_path) == stored


def test_all_that_changes_the_numbers_is_part_of_the_key(tmp_path):
    remembered(tmp_path)
    lora = ((str(random_lora(tmp_path / "lora.gguf", TINY, 0, 4)), 1.0),)
    overrides = (("llama.rope.freq_base", 500.0),)
    for change in {"cache_type_k": "q8_0"}, {"lora": lora}, {"overrides": overrides}:
        assert remembered(tmp_path, **change).cached == 0
    random_lora(tmp_path / "lora.gguf", TINY, 1, 4)
    assert remembered(tmp_path, lora=lora).cached == 0
    assert remembered(tmp_path, threads=2, batch=7, context=300).cached == len(PROMPT) - 1
    with running(TINY, tmp_path) as service:
        assert ask(service, PROMPT, "another key").cached == 0


def test_a_model_that_is_replaced_under_its_name_misses(tmp_path):
    path, weight = tiny_variant(tmp_path / "model.gguf"), "blk.1.attn_v.weight"
    remembered(tmp_path, path)
    changed = {weight: ModelFile.open(TINY).tensors[weight].to_floats() * 1.01}
    stat = path.stat()
    shutil.copyfile(tiny_variant(tmp_path / "other.gguf", tensors=changed), path)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    answer = remembered(tmp_path, path)
    assert (answer.cached, answer.bits) == (0, remembered(None, path).bits)


def flip(path, rng):
    data = bytearray(path.read_bytes())
    for _ in range(1 + len(data) // 500 * (path.suffix == ".sqlite")):
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    path.write_bytes(data)


DAMAGES = {
    "flipped": flip,
    "cut": lambda path, rng: os.truncate(path, rng.randrange(path.stat().st_size)),
    "lost": lambda path, rng: path.unlink(),
    "swapped": lambda path, rng: shutil.copy(min(set(path.parents[1].glob("??/*")) - {path}), path),
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("family", ["qwen3", "qwen35", "gemma3"])
def test_a_damaged_file_is_a_miss_and_is_then_mended(family, damage, tmp_path):
    path, rng = converted(family), random.Random(0)
    expected, misses = remembered(tmp_path, path).bits, 0
    for _ in range(4):
        for victim in rng.sample(pieces(tmp_path), 2):
            DAMAGES[damage](victim, rng)
        answer = remembered(tmp_path, path)
        assert answer.bits == expected
        misses += answer.cached < len(PROMPT) - 1
    assert misses
    assert any(remembered(tmp_path, path).cached == len(PROMPT) - 1 for _ in range(8))


@pytest.mark.parametrize("damage", ["flipped", "cut", "lost"])
def test_a_damaged_index_is_a_miss_and_leaves_no_stray_files(damage, tmp_path):
    expected, rng = remembered(tmp_path).bits, random.Random(0)
    for _ in range(8):
        DAMAGES[damage](tmp_path / FOLDER / "index.sqlite", rng)
        assert [remembered(tmp_path).bits for _ in range(2)] == [expected] * 2
    remembered(tmp_path, prompt=(other := random_tokens(100, 1)))
    assert remembered(tmp_path, prompt=other).cached == 99
    with closing(sqlite3.connect(tmp_path / FOLDER / "index.sqlite")) as index:
        assert len(pieces(tmp_path)) <= index.execute("SELECT count(*) FROM pieces").fetchone()[0]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_refuses_writes_is_reported_once(code, tmp_path, monkeypatch, caplog):
    expected = remembered(tmp_path)
    stored = pieces(tmp_path)

    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(files.fcntl, "flock", refuse)
        with running(TINY, tmp_path, cache_ram=0) as service:
            for seed in 1, 2, 3:
                ask(service, random_tokens(100, seed))
            eventually(lambda: service.engine.pages_in_use == 0)
            answer = ask(service, PROMPT)
    assert (answer.bits, answer.cached, pieces(tmp_path)) == (expected.bits, 199, stored)
    assert caplog.text.count(os.strerror(code)) == 1


def test_a_folder_that_cannot_be_made_only_gets_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert remembered(tmp_path / "file" / "cache").bits == remembered(None).bits
    assert "cannot keep prompts in" in caplog.text


def test_two_servers_share_a_folder_and_outlive_its_clearing(tmp_path):
    with running(TINY, tmp_path) as first, running(TINY, tmp_path) as second:
        for seed, (writer, reader) in enumerate([(first, second), (second, first)]):
            written = ask(writer, prompt := random_tokens(100, seed))
            eventually(lambda: len([p for p in pieces(tmp_path) if not p.suffix]) == 4)
            listed = run_stretto("cache", "--cache-dir", tmp_path, "--json").stdout
            assert [each["tokens"] for each in json.loads(listed)["prompts"]] == [107]
            read = ask(reader, prompt)
            assert (read.bits, read.cached) == (written.bits, 99)
            run_stretto("cache", "clear", "--cache-dir", tmp_path, check=True)
            assert not pieces(tmp_path)


def test_the_command_lists_prompts_and_leaves_models_alone(tmp_path):
    (model := tmp_path / "models" / "kept.gguf").parent.mkdir()
    model.touch()
    with running(TINY, tmp_path) as service:
        ask(service, service.prompts.from_raw("A line\n\x1b[2J of text"), max_tokens=1)
    environment = os.environ | {"STRETTO_CACHE": str(tmp_path)}
    listed = run_stretto("cache", env=environment).stdout.splitlines()
    assert "model.gguf" in listed[0] and r"A line\n\x1b[2J of text" in listed[0]
    assert listed[1].startswith("1 prompt, ")
    assert run_stretto("cache", "clear", env=environment).stdout.startswith("removed 1 prompt")
    assert run_stretto("cache", "list", env=environment).stdout.startswith("0 prompts")
    assert model.exists() and run_stretto("cache", "purge", env=environment).returncode == 2


def test_reading_must_beat_computing():
    pace = Pace(token_seconds=0.001)
    assert pace.favours_reading(10**8, 1000) and not pace.favours_reading(10**8, 10)
    for _ in range(20):
        pace.note_reading(10**8, 10)
    assert not pace.favours_reading(10**8, 1000)
    assert any(pace.favours_reading(10**8, 1000) for _ in range(100))


def test_a_prefix_that_is_quicker_to_compute_is_not_read(tmp_path):
    expected = remembered(tmp_path).bits
    with running(TINY, tmp_path) as service:
        service.engine._tiers.disk.pace.byte_seconds = 1.0
        answer = ask(service, PROMPT)
    assert (answer.bits, answer.cached) == (expected, 0)


def test_a_model_whose_name_is_not_utf8_is_cached_beside_the_others(tmp_path):
    odd = tmp_path / os.fsdecode(b"caf\xe9.gguf")
    shutil.copyfile(converted("qwen3"), odd)
    remembered(tmp_path), remembered(tmp_path, odd)
    assert [remembered(tmp_path, path).cached for path in (TINY, odd)] == [199, 199]


def test_failures_that_alternate_are_reported_once_each(tmp_path, caplog):
    def refuse(code, index):
        raise OSError(code, os.strerror(code))

    with running(TINY, tmp_path) as service:
        for code in [errno.ENOSPC, errno.EROFS] * 3:
            service.engine._tiers.disk.writer.change(partial(refuse, code))
    assert caplog.text.count("cannot keep prompts") == 2


def test_erased_text_does_not_linger_in_the_index(tmp_path):
    def is_on_disk():  # through another process, as closing a file here would drop SQLite's locks
        return not subprocess.run(["grep", "-rq", "quagga", tmp_path], check=False).returncode

    with running(TINY, tmp_path) as service:
        ask(service, service.prompts.from_raw("A quagga. " * 20))
        eventually(is_on_disk)
        service.engine.slots.erase("", 0)
        assert not is_on_disk()


@pytest.mark.parametrize("family", ["qwen3", "qwen35", "gemma3"])
def test_a_page_that_grows_between_look_up_and_reading_still_serves(family, tmp_path, monkeypatch):
    before = remembered(tmp_path, path := converted(family))
    with running(path, tmp_path) as service:
        find = (disk := service.engine._tiers.disk).find

        def find_and_be_overtaken(*arguments):
            found = find(*arguments)
            remembered(tmp_path, path, [*PROMPT, *before.tokens, 5])
            return found

        monkeypatch.setattr(disk, "find", find_and_be_overtaken)
        after = ask(service, PROMPT)
    assert (after.bits, after.cached) == (before.bits, len(PROMPT) - 1)
