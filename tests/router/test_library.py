"""Downloads and deletions, by a router that starts with no model, from a stand-in for the Hub."""

import threading
from contextlib import contextmanager

import pytest
from support import vision
from support.hub import REPOSITORIES, stand_in
from support.models import TINY
from support.router import QUICK, endless, has_ended, process_of, statuses, watching
from support.server import serving
from support.waiting import until

LARGE = bytes(21 << 20)  # the Hub's library counts in steps of 10 MiB
FIRST, SECOND = (f"big-Q4_0-0000{part}-of-00002.gguf" for part in (1, 2))
BIG = "maker/big:Q4_0"
SUCCESS = {"success": True}


@pytest.fixture(scope="module")
def hub():
    with stand_in() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ENDPOINT", server.url)
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        for variable in "HF_HUB_OFFLINE", "HF_TOKEN":
            patch.delenv(variable, raising=False)
        patch.setitem(REPOSITORIES, "maker/tiny", {"tiny-UD-Q8_0.gguf": TINY.read_bytes()})
        patch.setitem(REPOSITORIES, "maker/big", {FIRST: b"first", SECOND: LARGE})
        yield server


@contextmanager
def router_in(folder, *flags):
    with pytest.MonkeyPatch.context() as patch:
        for variable in "HF_HOME", "HF_HUB_CACHE", "STRETTO_CACHE", "LLAMA_CACHE":
            patch.setenv(variable, str(folder / variable))
        with serving(*QUICK, "--api-key", "one", "-c", 65536, *flags) as server:
            server.http.headers["authorization"] = "Bearer one"
            server.folder = folder
            yield server


@pytest.fixture(scope="module")
def router(hub, tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    (preset := folder / "models.ini").write_text("[*]\nhf-token = plum\nstop-timeout = 0")
    with router_in(folder, "--models-preset", preset) as server:
        yield server


def stored(router):
    """The sizes of the files that hold any part of a model."""
    places = "HF_HUB_CACHE/*/blobs/*", "STRETTO_CACHE/*/*.gguf", "STRETTO_CACHE/*/.*.partial"
    files = (file for place in places for file in router.folder.glob(place))
    try:
        return sorted(file.stat().st_size for file in files)
    except FileNotFoundError:  # a download has just renamed one
        return stored(router)


def outcome(events):
    return next(e for e in events if e["event"] in ("download_finished", "download_failed"))


def download(router, name):
    with watching(router) as events:
        assert router.post("/models", model=name) == SUCCESS
        assert outcome(events) == {"model": name, "event": "download_finished", "data": {}}


def delete(router, name):
    assert router.http.delete("/models", params={"model": name}).json() == SUCCESS


@contextmanager
def halfway(router, hub):
    """The download of BIG, with its first part whole and its second held up."""
    hub.held[SECOND] = gate = threading.Event()
    try:
        with watching(router) as events:
            assert router.post("/models", model=BIG) == SUCCESS
            told = (e["data"]["progress"] for e in events if e["event"] == "download_progress")
            next(each for each in told if each.get(FIRST) == {"done": 5, "total": 5})
            until(lambda: 10 << 20 in stored(router))
            yield events
    finally:
        gate.set()


def test_a_model_is_downloaded_used_and_deleted(router, hub):
    name, listed = "maker/tiny:UD-Q8_0", "maker/tiny:Q8_0"
    download(router, name)
    assert statuses(router) == {listed: "unloaded"}
    assert router.http.get(f"/v1/models/{listed}").json()["can_remove"]
    hub.paths.clear()
    for asked in name, "maker/tiny", "maker/tiny:q8_0":
        assert router.post("/completion", model=asked, prompt="a", n_predict=1)["model"] == listed
    download(router, listed)
    assert "in full" in router.http.delete("/models?model=maker/tiny").text
    assert (hub.paths, statuses(router)) == ([], {listed: "loaded"})
    process = process_of(router, listed)
    with watching(router) as events, endless(router, listed) as lines:
        delete(router, listed)
        assert "error" in list(lines)[-1]
        assert next(events) == {"model": listed, "event": "model_remove"}
    assert has_ended(process)
    assert (router.http.get("/models?reload=1").json()["data"], stored(router)) == ([], [])
    assert router.http.delete("/models", params={"model": listed}).status_code == 404


def test_a_checkpoint_leaves_its_conversion_and_projector_which_need_no_network(
    router, hub, monkeypatch
):
    folder = vision.checkpoint("qwen35")
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    monkeypatch.setitem(REPOSITORIES, "maker/eyes", files)
    before = stored(router)
    download(router, "maker/eyes")
    assert not list(router.folder.rglob("*.safetensors"))
    monkeypatch.setattr(hub, "down", True)
    assert router.http.get("/props?model=maker/eyes").json()["modalities"]["vision"]
    delete(router, "maker/eyes:Q8_0")
    assert stored(router) == before


def test_while_it_downloads(router, hub):
    with halfway(router, hub) as events:
        status = router.http.get(f"/v1/models/{BIG}").json()["status"]
        assert (status["value"], statuses(router)) == ("downloading", {BIG: "downloading"})
        assert status["progress"][SECOND]["total"] == len(LARGE)
        for route in "/completion", "/models/load":
            reply = router.http.post(route, json={"model": BIG, "prompt": "a"})
            assert (reply.status_code, "still downloading" in reply.text) == (503, True)
        assert router.post("/models", model=BIG) == SUCCESS
        assert router.http.post("/models", json={"model": "maker/big"}).status_code == 409
        assert len(router.http.get("/models?reload=1").json()["data"]) == 1
        hub.held[SECOND].set()
        assert outcome(events)["event"] == "download_finished"
    assert statuses(router) == {BIG: "unloaded"}
    delete(router, BIG)


def test_a_model_is_not_listed_before_its_projector_has_come(router, hub, monkeypatch):
    monkeypatch.setitem(REPOSITORIES, "maker/pair", {"a-F16.gguf": b"a", "mmproj.gguf": b"two"})
    hub.held["mmproj.gguf"] = gate = threading.Event()
    with watching(router) as events:
        router.post("/models", model="maker/pair")
        next(each for each in events if "mmproj.gguf" in each["data"].get("progress", ()))
        router.http.get("/models?reload=1")
        assert statuses(router) == {"maker/pair": "downloading"}
        gate.set()
        assert outcome(events)["event"] == "download_finished"
    assert statuses(router) == {"maker/pair:F16": "unloaded"}
    delete(router, "maker/pair:F16")


@pytest.mark.parametrize("way", ["unload", "delete"])
def test_a_cancelled_download_leaves_nothing(router, hub, way):
    before = stored(router)
    with halfway(router, hub) as events:
        if way == "unload":
            assert router.post("/models/unload", model=BIG) == SUCCESS
        else:
            delete(router, BIG)
        assert (statuses(router), stored(router)) == ({}, before)
        assert outcome(events)["data"] == {"error": "the download was cancelled"}


@pytest.mark.parametrize("then", ["retry", "delete"])
def test_a_download_that_is_killed_leaves_its_whole_files(router, hub, then):
    with halfway(router, hub) as events:
        process_of(router, BIG).kill()
        assert "was killed" in outcome(events)["data"]["error"]
    assert (statuses(router), stored(router)) == ({}, [len(b"first")])
    if then == "retry":
        download(router, BIG)
        assert statuses(router) == {BIG: "unloaded"}
    delete(router, BIG)
    assert not stored(router)


def test_a_projector_that_does_not_come_fails_it_and_a_cancel_spares_the_model(
    router, hub, monkeypatch
):
    name = "maker/pair:F16"
    monkeypatch.setitem(REPOSITORIES, "maker/pair", {"a-F16.gguf": b"a", "mmproj.gguf": b"two"})
    hub.held |= {"a-F16.gguf": threading.Event(), "mmproj.gguf": threading.Event()}
    with watching(router) as events, monkeypatch.context() as patch:
        router.post("/models", model=name)
        until(lambda: stored(router) and "a-F16.gguf" in hub.begun)
        patch.setattr(hub, "down", True)
        hub.held["a-F16.gguf"].set()
        assert "cannot be reached" in outcome(events)["data"]["error"]
    router.post("/models", model=name)
    delete(router, name)
    assert (statuses(router), stored(router)) == ({name: "unloaded"}, [1])
    delete(router, name)


def test_a_presets_token_opens_a_private_repository(router):
    download(router, "maker/private")
    delete(router, "maker/private:private")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("maker/absent", "not found on the Hub"),
        ("maker/quants:Q2_K", "has no Q2_K file"),
        ("maker/strange", "of the family 'strange'"),
        (None, "OWNER/NAME"),
        (["a/b"], "OWNER/NAME"),
        ("../a", "OWNER/NAME"),
        (str(TINY), "OWNER/NAME"),
        ("http://127.0.0.1/a.gguf", "OWNER/NAME"),
        ("a/" + "b" * 300, "OWNER/NAME"),
    ],
)
def test_what_cannot_be_had_is_refused_in_the_reply(router, name, cause):
    reply = router.http.post("/models", json={"model": name})
    assert (reply.status_code, cause in reply.text, statuses(router)) == (400, True, {})


@pytest.mark.parametrize("method", ["POST", "DELETE"])
def test_both_need_a_key_though_the_list_does_not(router, method):
    reply = router.http.request(method, "/models?model=a/b", headers={"authorization": ""})
    assert reply.status_code == 401


def test_a_download_ends_with_its_router(hub, tmp_path):
    with router_in(tmp_path) as router, halfway(router, hub):
        process = process_of(router, BIG)
        router.process.kill()
        until(lambda: has_ended(process))
    assert stored(router) == [len(b"first")]


def test_with_no_model_it_says_what_to_do_and_offline_it_fetches_none(hub, tmp_path):
    with router_in(tmp_path, "--offline") as router:
        reply = router.http.post("/models", json={"model": "maker/tiny"})
        assert (reply.status_code, "--offline" in reply.text) == (501, True)
        assert "-m PATH" in "".join(router.log)
