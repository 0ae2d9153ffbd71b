"""SIGKILL in the middle of writes changes no answer, and leaves no file behind."""

import io
import multiprocessing
import random
import sqlite3
import threading
import time
from contextlib import closing
from itertools import count

import pytest
from support.engines import ask, random_tokens, running
from support.fixtures import converted

from stretto.cache.disk.index import FOLDER
from stretto.core.replacing import replacing

pytestmark = pytest.mark.slow

KILLS, CONVERSATIONS = 200, 40


def prompt(number):
    return random_tokens(70) + random_tokens(60, 1 + number % CONVERSATIONS)


def write_for_ever(path, folder, first, started):
    """The budget is so small that it keeps evicting and writing."""
    with running(path, folder, cache_ram=0, cache_disk=2) as service:

        def save_for_ever():
            while True:
                with replacing(folder / "slot") as file:
                    service.engine.slots.save("", 0, file)
                started.set()

        ask(service, prompt(first))
        threading.Thread(target=save_for_ever).start()
        for number in count(first):
            ask(service, prompt(number))


def test_kills_during_writes_change_no_answer(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath)  # each writer imports this file by its name
    paths = [converted(name) for name in ("qwen3", "qwen35", "gemma3", "gemma4")]
    processes, rng = multiprocessing.get_context("forkserver"), random.Random(0)
    processes.set_forkserver_preload(["stretto.chat.service", "stretto.weights.convert", "pytest"])
    hits = cut_writes = 0
    for kill in range(KILLS):
        path, first, started = paths[kill % 4], rng.randrange(CONVERSATIONS), processes.Event()
        writer = processes.Process(target=write_for_ever, args=(path, tmp_path, first, started))
        writer.start()
        assert started.wait(60)
        time.sleep(rng.uniform(0, 0.1))
        while not any(tmp_path.glob(f"{FOLDER}/??/*.part")) and rng.random() > 0.002:
            pass
        writer.kill()
        writer.join()
        cut_writes += any(tmp_path.glob(f"{FOLDER}/??/*.part"))

        with running(path, tmp_path, cache_disk=2) as service:
            for number in range(first, first + 3):
                answer = ask(service, prompt(number))
                assert answer.bits == ask(service, prompt(number), cache_prompt=False).bits
            hits += service.engine.status.totals.disk_tokens > 0
            saved = io.BytesIO((tmp_path / "slot").read_bytes())
            assert service.engine.slots.restore("", 0, saved).tokens == 137
    print(f"{cut_writes} kills left half a file, and {hits} were followed by a hit")
    assert hits > KILLS // 2 and cut_writes > KILLS // 20

    with closing(sqlite3.connect(tmp_path / FOLDER / "index.sqlite")) as index:
        known = {key.hex() for (key,) in index.execute("SELECT key FROM pieces")}
    assert {path.parent.name + path.stem for path in tmp_path.glob(f"{FOLDER}/??/*")} <= known
