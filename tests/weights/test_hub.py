"""`-hf` and `--model-url`, through the real libraries, against a stand-in on loopback."""

import shutil
from pathlib import Path

import pytest
from gguf import PoolingType
from huggingface_hub import constants
from support import vision, voxtral_realtime
from support.checkpoints import make_outdated
from support.fixtures import checkpoint
from support.hub import COMMIT, REPOSITORIES

from stretto.cli.flags.parser import parse
from stretto.cli.loading import model_path, projector_path
from stretto.cli.settings import engine_settings
from stretto.core.errors import ModelError
from stretto.weights.cache_paths import short_digest
from stretto.weights.hub import download
from stretto.weights.locate import locate_on_hub
from stretto.weights.model_file import ModelFile


@pytest.mark.parametrize(
    ("quant", "chosen"),
    [
        ("", "tiny-Q4_K_M.gguf"),
        (":q6_k", "tiny-Q6_K.gguf"),
        (":F16", "tiny.f16.gguf"),
        (":Q8_0", "Q8_0/tiny-Q8_0-00001-of-00002.gguf"),
    ],
)
def test_a_quant_is_downloaded_once(hub, quant, chosen):
    path = locate_on_hub(f"maker/quants{quant}")
    assert path.read_text() == chosen
    assert len(list(path.parent.glob("*.gguf"))) == 1 + ("-of-" in chosen)
    hub.paths.clear()
    assert locate_on_hub(f"maker/quants{quant}") == path
    assert not hub.paths


def test_an_interrupted_split_download_is_completed(hub):
    second = locate_on_hub("maker/quants:Q8_0").with_name("tiny-Q8_0-00002-of-00002.gguf")
    second.unlink()
    locate_on_hub("maker/quants:Q8_0")
    assert second.exists()


def test_any_cached_quant_serves_while_the_hub_is_down(hub):
    path = locate_on_hub("maker/lone")
    hub.server.down = True
    assert locate_on_hub("maker/lone") == path
    with pytest.raises(ModelError, match="not cached and the Hub cannot be reached"):
        locate_on_hub("maker/quants")


def test_a_checkpoint_is_converted_and_then_needs_no_network(hub):
    path = locate_on_hub("maker/checkpoint")
    assert ModelFile.open(path).tensors["output.weight"].format.name == "Q8_0"
    hub.paths.clear()
    assert locate_on_hub("maker/checkpoint:Q8_0") == path
    half = ModelFile.open(locate_on_hub("maker/checkpoint:f16"))
    assert half.tensors["output.weight"].format.name == "F16"
    shutil.rmtree(hub.folder / "hub")
    assert locate_on_hub("maker/checkpoint") == path
    assert not hub.paths


def publish(monkeypatch, name):
    folder = checkpoint(name)
    files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    monkeypatch.setitem(
        REPOSITORIES, "maker/embedder", {n: p.read_bytes() for n, p in files.items()}
    )
    return list(files)


@pytest.mark.parametrize("name", ["qwen3-eagle3", "qwen3-dflash"])
def test_a_head_needs_no_tokenizer_and_then_no_network(hub, monkeypatch, name):
    files = {path.name: path.read_bytes() for path in checkpoint(name).iterdir()}
    monkeypatch.setitem(REPOSITORIES, "maker/head", files)
    path = locate_on_hub("maker/head")
    hub.paths.clear()
    assert ModelFile.open(locate_on_hub("maker/head:F16")).tensors["fc.weight"].format.name == "F16"
    shutil.rmtree(hub.folder / "hub")
    assert locate_on_hub("maker/head") == path
    assert not hub.paths


def test_an_embedder_comes_with_its_modules_and_in_its_usual_type(hub, monkeypatch):
    publish(monkeypatch, "embeddinggemma")
    eight_bits = locate_on_hub("maker/embedder:q8_0")
    file = ModelFile.open(path := locate_on_hub("maker/embedder"))
    assert path != eight_bits
    assert file.tensors["blk.0.ffn_up.weight"].format.name == "F16"
    assert file.metadata["gemma-embedding.pooling_type"] == PoolingType.MEAN
    assert {"dense_2.weight", "dense_3.weight"} < file.tensors.keys()
    hub.paths.clear()
    shutil.rmtree(hub.folder / "hub")
    assert locate_on_hub("maker/embedder") == path
    assert not hub.paths


@pytest.mark.parametrize(("name", "family"), [("bert", "bert"), ("qwen3-embedding", "qwen3")])
def test_a_copy_that_transformers_fetched_gains_its_modules(hub, monkeypatch, name, family):
    names = publish(monkeypatch, name)
    download(
        "maker/embedder", [each for each in names if "/" not in each and each != "modules.json"]
    )
    assert f"{family}.pooling_type" in ModelFile.open(locate_on_hub("maker/embedder")).metadata


@pytest.mark.parametrize(
    "name",
    ["maker_quants_tiny-Q4_K_M.gguf", f"models--maker--quants/snapshots/{COMMIT}/tiny-Q4_K_M.gguf"],
)
def test_downloads_of_llama_cpp_are_reused(hub, name):
    path = hub.folder / "llama" / name
    path.parent.mkdir(parents=True)
    path.touch()
    assert locate_on_hub("maker/quants") == path
    assert not hub.paths


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("maker/absent", "not found"),
        ("maker/gated", "HF_TOKEN"),
        ("maker/empty", "no model"),
        ("maker/strange", "maker/strange is of the family 'strange'"),
        ("maker/pickle", "only as pytorch_model.bin"),
        ("maker/quants:Q2_K", "no Q2_K file; it has: .*tiny-Q6_K.gguf"),
        ("maker/checkpoint:Q4_K_M", "converts to f16, bf16, q8_0, q4_0"),
        ("../../etc", "OWNER/NAME"),
        ("maker/quants:../x", "OWNER/NAME"),
    ],
)
def test_refusals(hub, name, cause):
    with pytest.raises(ModelError, match=cause):
        locate_on_hub(name)
    assert not [
        path for path in hub.paths if path.endswith("/strange/resolve/main/model.safetensors")
    ]


def named_by(*flags):
    return model_path(parse(["serve", *map(str, flags)], {}))


@pytest.mark.parametrize(
    "flags", ["maker/voices:de_DE-jo-high", "maker/voices -hff de/de_DE-jo-high.onnx"]
)
def test_a_voice_is_downloaded_once_with_its_config(hub, flags):
    path = named_by("-hf", *flags.split())
    assert sorted(file.name for file in path.parent.iterdir()) == [path.name, f"{path.name}.json"]
    assert path.read_text() == "de/de_DE-jo-high.onnx"
    hub.paths.clear()
    assert named_by("-hf", *flags.split()) == path
    assert not hub.paths


def test_a_repositorys_only_voice_needs_no_name_and_then_no_network(hub, monkeypatch):
    monkeypatch.setitem(REPOSITORIES, "maker/voice", {"ann.onnx": b"ann", "ann.onnx.json": b"{}"})
    path = named_by("-hf", "maker/voice")
    assert path.read_text() == "ann"
    assert named_by("-hf", "maker/voice", "--offline") == path


@pytest.mark.parametrize(("name", "words"), [("", "2 voices"), (":en_US-an", "no voice en_US-an")])
def test_a_voice_must_be_named(hub, name, words):
    with pytest.raises(
        ModelError, match=f"has {words}; name one, as in maker/voices:en_US-ann-low"
    ):
        locate_on_hub(f"maker/voices{name}")


def test_one_file_of_a_repository(hub):
    flags = "-hf", "maker/quants:Q6_K", "--hf-file", "Q8_0/tiny-Q8_0-00001-of-00002.gguf"
    path = named_by(*flags)
    assert len(list(path.parent.glob("tiny-Q8_0-*"))) == 2
    hub.paths.clear()
    assert named_by(*flags) == path
    assert not hub.paths
    with pytest.raises(ModelError, match=r"no file absent\.gguf; it has: .*tiny-Q6_K"):
        named_by("-hf", "maker/quants", "-hff", "absent.gguf")


def test_a_token_opens_a_private_repository(hub):
    with pytest.raises(ModelError, match="private"):
        named_by("-hf", "maker/private")
    assert named_by("-hf", "maker/private", "-hft", "plum").read_bytes() == b"GGUF private"


def test_offline_uses_what_is_cached_and_asks_nothing(hub):
    path = named_by("-hf", "maker/lone")
    hub.paths.clear()
    assert named_by("-hf", "maker/lone", "--offline") == path
    for flags in ["-hf", "a/b"], ["-hf", "a/b", "-hff", "c"], ["-mu", f"{hub.url}/a.gguf"]:
        with pytest.raises(ModelError, match="--offline"):
            named_by(*flags, "--offline")
    assert not hub.paths


def test_a_url_is_downloaded_once_with_all_its_parts(hub):
    url = f"{hub.url}/maker/plain/resolve/main/big-00001-of-00002.gguf?download=true"
    path = named_by("--model-url", url)
    assert [part.read_bytes() for part in sorted(path.parent.iterdir())] == [b"GGUF 1", b"GGUF 2"]
    hub.paths.clear()
    assert named_by("-mu", url) == path
    assert not hub.paths


def test_a_url_goes_where_m_says_and_only_the_hub_gets_its_token(hub, monkeypatch):
    url = f"{hub.url}/maker/private/resolve/main/private.gguf"
    monkeypatch.setenv("HF_TOKEN", "plum")
    assert named_by("-mu", url, "-m", hub.folder / "new/m") == hub.folder / "new/m"
    assert (hub.folder / "new/m").read_bytes() == b"GGUF private"
    monkeypatch.setattr(constants, "ENDPOINT", "http://hub.test")
    with pytest.raises(ModelError, match="answers 401"):
        named_by("-mu", url)
    assert hub.server.tokens == ["Bearer plum", None]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("maker/empty/resolve/main/README.md", "not a GGUF"),
        ("maker/plain/resolve/main/big-00001-of-00002.gguf?cut", "cannot download"),
    ],
)
def test_a_failed_download_leaves_nothing(hub, path, cause):
    with pytest.raises(ModelError, match=cause):
        named_by("-mu", f"{hub.url}/{path}")
    assert not [file for file in hub.folder.rglob("*") if file.is_file()]


def test_the_cache_list_gives_the_flags_that_name_each_model(hub, capsys):
    locate_on_hub("maker/quants:Q8_0")
    converted = locate_on_hub("maker/checkpoint")
    with pytest.raises(SystemExit, match="0"):
        parse(["serve", "--cache-list"], {})
    assert capsys.readouterr().out.splitlines() == [
        "models in the caches: 2",
        "-hf maker/quants -hff Q8_0/tiny-Q8_0-00001-of-00002.gguf",
        f"-m {converted}",
    ]


def projector_for(*flags):
    given = parse(["serve", *map(str, flags)], {})
    return projector_path(given, model_path(given), engine_settings(given))


def test_a_repositorys_projector_is_found_once(hub, monkeypatch):
    files = {
        "tiny-Q4_K_M.gguf": vision.language("smolvlm").read_bytes(),
        "mmproj-tiny-F16.gguf": vision.projector("smolvlm").read_bytes(),
    }
    others = "mmproj-BF16.gguf", "mmproj-F32.gguf", "mmproj-Q8_0.gguf", "other/mmproj-F16.gguf"
    monkeypatch.setitem(REPOSITORIES, "maker/seeing", files | dict.fromkeys(others, b"GGUF"))
    assert projector_for("-hf", "maker/seeing", "--no-mmproj") == ""
    assert projector_for("-hf", "maker/seeing", "--offline") == ""
    assert not any("mmproj" in path for path in hub.paths)
    assert (found := projector_for("-hf", "maker/seeing")).endswith("/mmproj-tiny-F16.gguf")
    hub.paths.clear()
    assert projector_for("-hf", "maker/seeing") == found
    assert not hub.paths
    url = f"{hub.url}/maker/seeing/resolve/main/mmproj-F32.gguf"
    assert projector_for("-hf", "maker/seeing", "-mmu", url).endswith("/mmproj-F32.gguf")


def test_a_checkpoints_projector_is_converted_once(hub, monkeypatch):
    files = {path.name: path.read_bytes() for path in vision.checkpoint("qwen35").iterdir()}
    monkeypatch.setitem(REPOSITORIES, "maker/seeing", files)
    locate_on_hub("maker/seeing")
    shutil.rmtree(hub.folder / "hub")
    found = projector_for("-hf", "maker/seeing")
    assert ModelFile.open(Path(found)).metadata["clip.projector_type"] == "qwen3vl_merger"
    shutil.rmtree(hub.folder / "hub")
    assert projector_for("-hf", "maker/seeing", "--offline") == found


@pytest.fixture
def seeing(hub, monkeypatch):
    """The converted model and projector of the repository maker/seeing."""
    files = {path.name: path.read_bytes() for path in vision.checkpoint("qwen35").iterdir()}
    monkeypatch.setitem(REPOSITORIES, "maker/seeing", files)
    return locate_on_hub("maker/seeing"), Path(projector_for("-hf", "maker/seeing"))


def test_an_earlier_converters_files_are_redone_from_the_cached_checkpoint(hub, seeing):
    current = [make_outdated(path) for path in seeing]
    assert projector_for("-hf", "maker/seeing", "--offline") == str(seeing[1])
    assert [path.read_bytes() for path in seeing] == current


def test_they_are_kept_if_the_checkpoint_is_gone(hub, seeing, caplog):
    caplog.set_level("INFO", "stretto")
    for path in seeing:
        make_outdated(path)
    shutil.rmtree(hub.folder / "hub")
    hub.paths.clear()
    assert projector_for("-hf", "maker/seeing") == str(seeing[1])
    assert not hub.paths
    assert all(f"{path} is from another converter" in caplog.text for path in seeing)


def test_a_projector_that_an_earlier_converter_missed_comes_with_the_checkpoint(hub, seeing):
    model, projector = seeing
    projector.unlink()
    projector.with_name(f"mmproj-{short_digest(model.resolve())}.none").touch()
    shutil.rmtree(hub.folder / "hub")
    hub.paths.clear()
    assert projector_for("-hf", "maker/seeing") == ""
    assert not hub.paths
    model.unlink()
    assert projector_for("-hf", "maker/seeing") == str(projector)


@pytest.mark.parametrize("name", ["maker/checkpoint", "maker/lone:Q5_K_M"])
def test_the_hub_is_not_asked_again_for_a_projector_that_it_lacks(hub, name):
    assert projector_for("-hf", name) == ""
    hub.paths.clear()
    assert projector_for("-hf", name) == ""
    assert not hub.paths


def test_a_checkpoint_may_have_only_mistrals_tokenizer(hub, monkeypatch):
    files = {path.name: path.read_bytes() for path in voxtral_realtime.checkpoint().iterdir()}
    monkeypatch.setitem(REPOSITORIES, "maker/tekken", files | {"consolidated.safetensors": b""})
    path = locate_on_hub("maker/tekken")
    assert ModelFile.open(path).metadata["tokenizer.ggml.pre"] == "tekken"
    assert not any("consolidated" in each for each in hub.paths)
    hub.paths.clear()
    assert locate_on_hub("maker/tekken:f16") != path
    assert not hub.paths
