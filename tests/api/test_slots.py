"""The cache as a client of the real command sees it."""

import resource
import sys

import pytest
from support.engines import random_tokens
from support.models import TINY
from support.server import serving

PROMPT = random_tokens(100)


def with_key(server, key):
    server.http.headers["authorization"] = f"Bearer {key}"
    return server


def cached(server, prompt=PROMPT):
    return server.post("/completion", prompt=prompt, n_predict=1)["timings"]["cache_n"]


@pytest.fixture(scope="module")
def saving(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slots")
    flags = "--slot-save-path", folder, "--cache-disk", 0, "--metrics", "-c", 256, "-t", 1
    with serving("-m", TINY, *flags, "--context-shift", "--keep", 4) as server:
        server.folder = folder
        yield server


def test_a_slot_is_saved_listed_renamed_restored_erased_and_deleted(saving):
    text = saving.post("/completion", prompt=PROMPT, n_predict=1, id_slot=1)["prompt"]
    saved = saving.post("/slots/1?action=save", filename="één.bin")
    size = (saving.folder / "één.bin").stat().st_size
    assert (saved["id_slot"], saved["n_saved"], saved["n_written"]) == (1, 100, size)
    assert saving.http.post("/slots/1?action=erase").json() == {"id_slot": 1, "n_erased": 100}

    (saving.folder / "notes.txt").write_text("mine")
    (entry,) = saving.http.get("/list").json()
    assert (entry["filename"], entry["token_count"], entry["prompt"]) == ("één.bin", 100, text)
    names = {"old_filename": "één.bin", "new_filename": "two"}
    assert saving.post("/rename_prompt", **names) == names | {"status": "renamed"}
    restored = saving.post("/slots/3?action=restore", filename="two")
    assert (restored["n_restored"], restored["n_recomputed"], restored["n_read"]) == (100, 0, size)
    assert saving.http.get("/slots/list").json()[3]["prompt"] == text
    assert cached(saving) == 99

    for route, body, status in [
        ("/rename_prompt", names, 404),
        ("/rename_prompt", {"old_filename": "two", "new_filename": "notes.txt"}, 409),
        ("/delete_prompt", {"filename": "notes.txt"}, 400),
    ]:
        response = saving.http.post(route, json=body)
        assert response.status_code == status and isinstance(response.json()["error"], str)
    assert saving.post("/delete_prompt", filename="two")["status"] == "deleted"
    assert [path.name for path in saving.folder.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    "name", ["", "..", "../up", "/root", "a/b", "a\\b", "a\0", ".hidden", "x" * 256, 5, None]
)
def test_a_file_name_must_be_plain(saving, name):
    for route in "/slots/0?action=save", "/slots/0?action=restore", "/delete_prompt":
        assert saving.http.post(route, json={"filename": name}).status_code == 400


def test_a_request_takes_the_slot_of_its_conversation_or_the_stalest():
    def slot(text, more=0):
        prompt = random_tokens(40, text) + [7] * more
        return server.post("/completion", prompt=prompt, n_predict=1)["id_slot"]

    with serving("-m", TINY, "-np", 3, "--cache-disk", 0) as server:
        assert [slot(0), slot(1), slot(0, 5), slot(2), slot(3), slot(2, 9)] == [0, 1, 0, 2, 1, 2]


def test_other_mistakes_are_named(saving, server):
    for route, cause in [
        ("/slots/4?action=save", "slot ID"),
        ("/slots/0?action=keep", "action"),
        ("/slots/0?action=restore", "does not exist"),
    ]:
        response = saving.http.post(route, json={"filename": "absent"})
        assert response.status_code == 400 and cause in response.text
    refused = server.http.post("/slots/0?action=erase")
    assert refused.status_code == 501 and "--slot-save-path" in refused.text


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_failed_save_leaves_the_older_file_whole(saving):
    cached(saving, PROMPT[:10])
    saving.post("/slots/0?action=save", filename="kept")
    before, process = {p: p.read_bytes() for p in saving.folder.iterdir()}, saving.process
    cached(saving, random_tokens(250, 1))
    limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, limits[1]))
    failed = saving.http.post("/slots/0?action=save", json={"filename": "kept"})
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
    assert failed.status_code == 500 and "cannot save the slot: File too large" in failed.text
    assert {path: path.read_bytes() for path in saving.folder.iterdir()} == before
    saving.post("/delete_prompt", filename="kept")


def test_the_log_and_the_slot_say_where_a_prompt_left_the_cached_one(saving):
    for time in "9:15", "9:16":
        texts = "Be brief.", f"It is {time} now. What then?"
        messages = [
            {"role": r, "content": t} for r, t in zip(("system", "user"), texts, strict=True)
        ]
        saving.post("/v1/chat/completions", messages=messages, max_tokens=1, id_slot=2)
    left = saving.http.get("/slots").json()[2]["cache_departure"]
    assert (left["message"], left["offset"]) == (1, len("It is 9:1"))
    assert left["cached"].startswith("5 now") and left["received"].startswith("6 now")
    saving.post("/v1/chat/completions", messages=messages, max_tokens=1, id_slot=2)
    assert saving.http.get("/slots").json()[2]["cache_departure"] is None
    assert any("character 9 of messages[1]" in line and "'6 now" in line for line in saving.log)


def test_every_dialect_reports_a_shift(saving):
    messages = [{"role": "user", "content": "A long day. " * 200}]
    native = saving.post("/completion", prompt=messages[0]["content"], n_predict=1)
    assert native["truncated"] and native["generation_settings"]["n_keep"] == 4
    for reply in (
        native,
        saving.post("/v1/chat/completions", messages=messages, max_tokens=1),
        saving.post("/v1/messages", messages=messages, max_tokens=1),
        saving.post("/v1/responses", input=messages, max_output_tokens=1),
    ):
        assert reply["timings"]["lossy"] == ["context_shift"]


def test_keys_keep_their_own_prefixes_and_files_over_a_restart(tmp_path):
    flags = "-m", TINY, "--cache-dir", tmp_path, "--slot-save-path", tmp_path, "--metrics"
    with serving(*flags, "--api-key", "first,second") as server:
        cached(with_key(server, "first"))
        server.post("/slots/0?action=save", filename="mine")
    with serving(*flags, "--api-key", "second,first") as server:
        assert with_key(server, "second").http.get("/list").json() == []
        refused = server.http.post("/slots/0?action=restore", json={"filename": "mine"})
        assert (refused.status_code, cached(server)) == (400, 0)
        assert [cached(with_key(server, "first")) for _ in range(2)] == [99, 99]
        assert [entry["filename"] for entry in server.http.get("/list").json()] == ["mine"]
        metrics = server.http.get("/metrics").text
    for tier, count in {"ram": 99, "disk": 99, "shifted": 0, "computed": 102}.items():
        assert f'llamacpp:prompt_tokens_by_tier_total{{tier="{tier}"}} {count}\n' in metrics
