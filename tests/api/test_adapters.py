"""LoRA adapters and control vectors: their flags, their routes, and the cache."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.adapters import random_control_vector, random_lora
from support.models import TINY
from support.server import run_stretto, serving

PROMPT = list(range(40, 110))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    (folder / "vectors").mkdir()
    random_lora(folder / "a.gguf", TINY)
    random_lora(folder / "b:c.gguf", TINY, 1, metadata={"adapter.alora.invocation_tokens": [7, 8]})
    for seed, name in enumerate(["outside.gguf", "vectors/one.gguf", "vectors/two.gguf"]):
        random_control_vector(folder / name, TINY, seed)
    (folder / "vectors/link.gguf").symlink_to(folder / "outside.gguf")
    return folder


@pytest.fixture(scope="module")
def adapted(folder):
    flags = ["--lora", folder / "a.gguf", "--lora-scaled", f"{folder / 'b:c.gguf'}:0.5"]
    with serving("-m", TINY, "-t", 1, *flags, "--control-vector-dir", folder / "vectors") as server:
        yield server


def reply(server, prompt=PROMPT, **fields):
    """The log-probabilities of some greedy tokens."""
    fields |= {"temperature": 0, "n_predict": 6, "n_probs": 1, "ignore_eos": True}
    tokens = server.post("/completion", prompt=prompt, **fields)["completion_probabilities"]
    return tuple(token["logprob"] for token in tokens)


def post(server, route, body, status=200):
    response = server.http.post(route, json=body)
    assert response.status_code == status, response.text
    return response.json()


def test_requests_with_different_scales_share_neither_cache_nor_fate(adapted, server):
    choices = [[], *([{"id": 0, "scale": scale}] for scale in (1, 0.5, -1))]
    alone = [reply(adapted, lora=lora, cache_prompt=False) for lora in choices]
    assert len(set(alone)) == 4
    assert alone[:2] == [reply(server), reply(adapted)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda lora: reply(adapted, lora=lora), choices * 2)) == alone * 2


def test_an_activated_adapter_waits_for_its_invocation(adapted):
    second, invoked = [{"id": 1, "scale": 1}], [*PROMPT, 7, 8, 9]
    assert reply(adapted, lora=second) == reply(adapted, lora=[])
    assert reply(adapted, invoked, lora=second) != reply(adapted, invoked, lora=[])


def test_the_usual_scales_can_be_listed_and_changed(adapted, folder):
    def scales():
        return [entry["scale"] for entry in adapted.http.get("/lora-adapters").json()]

    first, second = adapted.http.get("/lora-adapters").json()
    assert (first["id"], first["path"], scales()) == (0, str(folder / "a.gguf"), [1, 0.5])
    assert second["alora_invocation_tokens"] == [7, 8]
    assert post(adapted, "/lora-adapters", [{"id": 0, "scale": 0.25}]) == {"success": True}
    assert scales() == [0.25, 0]
    assert reply(adapted) == reply(adapted, lora=[{"id": 0, "scale": 0.25}])
    refusal = post(adapted, "/lora-adapters", [{"id": 0, "scale": 1}, {"id": 2}], 400)
    assert "no adapter 2" in refusal["error"]["message"]
    assert scales() == [0.25, 0]
    post(adapted, "/lora-adapters", [{"id": 0, "scale": 1}, {"id": 1, "scale": 0.5}])


def test_the_life_of_a_control_vector(adapted, folder):
    def change(action, body):
        return post(adapted, f"/control-vectors/{action}", body)

    plain = reply(adapted)
    assert change("load", {"path": "one.gguf"}) == {"success": True, "id": 0}
    whole = reply(adapted)
    assert change("load", {"path": str(folder / "vectors/two.gguf"), "scale": 2})["id"] == 1
    both = reply(adapted)
    change("apply", [{"id": 0, "scale": 1}])
    assert reply(adapted) == whole
    assert change("load", {"path": "./one.gguf", "scale": 0.5, "layer_start": 2})["id"] == 0
    late = reply(adapted)
    assert len({plain, whole, both, late}) == 4
    first, second = adapted.http.get("/control-vectors").json()
    assert (first["layer_start"], first["layer_end"], first["applied"]) == (2, 3, True)
    assert (second["scale"], second["applied"]) == (0, False)
    change("unload", {"id": 0})
    change("unload", {"id": 0})
    assert reply(adapted) == plain

    flags = [
        "--control-vector-scaled",
        folder / "vectors/one.gguf",
        0.5,
        "--lora",
        folder / "a.gguf",
    ]
    with serving("-m", TINY, *flags, "--control-vector-layer-range", 2, 3) as other:
        assert reply(other) == late


@pytest.mark.parametrize(
    ("action", "body", "cause"),
    [
        ("load", {"path": "../outside.gguf"}, "outside the folder"),
        ("load", {"path": "link.gguf"}, "outside the folder"),
        ("load", {"path": "absent.gguf"}, "does not exist"),
        ("load", {"path": "a\0b"}, "path"),
        ("load", {"path": "one.gguf", "layer_start": 3, "layer_end": 1}, "not a range"),
        ("unload", {"id": -1}, "no control vector -1"),
        ("apply", {"id": 0}, "list"),
    ],
)
def test_a_bad_change_is_refused(adapted, action, body, cause):
    refusal = post(adapted, f"/control-vectors/{action}", body, 400)
    assert refusal["success"] is False
    assert cause in refusal["error"]
    assert adapted.http.get("/control-vectors").json() == []


def test_loading_needs_a_folder(server, folder):
    refusal = post(server, "/control-vectors/load", {"path": str(folder / "outside.gguf")}, 400)
    assert "--control-vector-dir" in refusal["error"]


def test_adapters_can_start_switched_off(folder, server):
    with serving("-m", TINY, "--lora", folder / "a.gguf", "--lora-init-without-apply") as other:
        assert reply(other) == reply(server)


def test_a_scale_must_be_a_number():
    result = run_stretto("serve", "-m", TINY, "--lora-scaled", "a.gguf")
    assert (result.returncode, "FILE:SCALE" in result.stderr) == (2, True)
