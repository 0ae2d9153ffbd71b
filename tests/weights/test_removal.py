"""What goes with a model from the caches, and what stays."""

import pytest
from support.hub import COMMIT, REPOSITORIES

from stretto.core.errors import ModelError
from stretto.weights.fetched import Fetched
from stretto.weights.hub import download
from stretto.weights.inventory import named_models
from stretto.weights.locate import locate_at_url, locate_on_hub
from stretto.weights.removal import remove_model


def remove(name):
    remove_model(named_models()[name])


def blobs(hub):
    return {file.read_text() for file in hub.folder.glob("hub/*/blobs/*")}


def test_a_projector_goes_with_the_last_quant(hub):
    for quant in "Q8_0", "F16":
        locate_on_hub(f"maker/quants:{quant}")
    download("maker/quants", ["mmproj-tiny-Q4_K_M.gguf"])
    remove("maker/quants:Q8_0")
    assert blobs(hub) == {"tiny.f16.gguf", "mmproj-tiny-Q4_K_M.gguf"}
    remove("maker/quants:F16")
    assert (blobs(hub), named_models()) == (set(), {})


def test_a_blob_stays_for_another_file_with_the_same_bytes(hub, monkeypatch):
    monkeypatch.setitem(REPOSITORIES, "maker/twins", dict.fromkeys(["a-A.gguf", "a-B.gguf"], b"x"))
    _, twin = download("maker/twins", ["a-A.gguf", "a-B.gguf"])
    remove("maker/twins:A")
    assert (twin.read_text(), list(named_models())) == ("x", ["maker/twins:B"])


def test_a_file_that_the_user_has_linked_into_the_cache_stays(hub):
    (own := hub.folder / "mine.gguf").write_text("mine")
    (link := locate_on_hub("maker/lone")).unlink()
    link.symlink_to(own)
    remove("maker/lone:Q5_K_M")
    assert (own.read_text(), named_models()) == ("mine", {})


def test_a_cache_that_is_reached_through_a_link_is_freed_too(hub):
    (hub.folder / "disk").mkdir()
    (hub.folder / "hub").symlink_to("disk")
    locate_on_hub("maker/lone")
    remove("maker/lone:Q5_K_M")
    assert not blobs(hub)


def test_a_flaw_in_the_repository_keeps_no_blob(hub):
    locate_on_hub("maker/lone").with_name("README.md").symlink_to("../../blobs/gone")
    remove("maker/lone:Q5_K_M")
    assert not blobs(hub)


def test_files_of_one_name_in_several_folders_are_told_apart(hub, monkeypatch):
    files = {f"{folder}/m-F16.gguf": folder.encode() for folder in "abc"}
    monkeypatch.setitem(REPOSITORIES, "maker/three", files)
    download("maker/three", list(files))
    assert [model.file for model in named_models().values()] == list(files)


def test_a_leftover_that_has_become_part_of_a_model_stays(hub):
    leftovers = download("maker/quants", ["Q8_0/tiny-Q8_0-00001-of-00002.gguf"])
    locate_on_hub("maker/quants:Q8_0")
    Fetched("maker/quants", leftovers).undo()
    assert list(named_models()) == ["maker/quants:Q8_0"]


def test_every_copy_goes(hub):
    locate_on_hub("maker/lone")
    snapshot = hub.folder / f"llama/models--maker--lone/snapshots/{COMMIT}"
    snapshot.mkdir(parents=True)
    for path in snapshot / "lone-Q5_K_M.gguf", hub.folder / "llama/maker_lone_lone-Q5_K_M.gguf":
        path.touch()
    remove("maker/lone:Q5_K_M")
    assert not list(hub.folder.rglob("*.gguf"))


def test_a_voice_and_a_file_from_a_url(hub):
    for voice in "en_US-ann-low", "de_DE-jo-high":
        locate_on_hub(f"maker/voices:{voice}")
    path = locate_at_url(f"{hub.url}/maker/plain/resolve/main/big-00001-of-00002.gguf")
    remove("maker/voices:de_DE-jo-high")
    remove("big")
    assert blobs(hub) == {"en/en_US-ann-low.onnx", "en/en_US-ann-low.onnx.json"}
    assert not path.parent.exists()


def test_a_checkpoint_that_was_there_stays(hub):
    locate_on_hub("maker/checkpoint")
    fetched = Fetched("maker/checkpoint")
    locate_on_hub("maker/checkpoint:F16")
    fetched.remove_checkpoint(REPOSITORIES["maker/checkpoint"])
    fetched.undo(REPOSITORIES["maker/checkpoint"])
    remove("maker/checkpoint:Q8_0")
    assert not named_models()
    assert list(hub.folder.rglob("model.safetensors"))


def test_what_cannot_be_deleted_is_named(hub):
    (hub.folder / "stretto/models/a--b-q8_0.gguf").mkdir(parents=True)
    with pytest.raises(ModelError, match=r"cannot delete .*a--b-q8_0\.gguf"):
        remove("a/b:Q8_0")
