"""Conversion, against llama.cpp's converter and against transformers."""

import json

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import vision
from support.checkpoints import make_outdated
from support.fixtures import checkpoint
from support.matching import opened
from support.models import FIXTURE, TINY, all_logits, copy_checkpoint, log_softmax, reference

from stretto.core.batch import Traits
from stretto.core.errors import ModelError
from stretto.models import build_network
from stretto.models.blocks.rope import short_context
from stretto.weights.convert import convert
from stretto.weights.locate import locate_adapter, locate_on_disk
from stretto.weights.locate_projector import projector_on_disk
from stretto.weights.model_file import ModelFile
from stretto.weights.sampling_defaults import sampling_defaults

EXPECTED = np.load(FIXTURE / "expected.npz")
ROPE_CHANGES = json.loads((FIXTURE / "rope.json").read_text())


@pytest.fixture
def folder(tmp_path):
    return copy_checkpoint(tmp_path / "tiny")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def converted(folder, output_type="bf16"):
    convert(folder, folder.parent / "out.gguf", output_type, "tiny")
    return ModelFile.open(folder.parent / "out.gguf")


def errors(file, expected):
    network, tokens = build_network(file), EXPECTED["tokens"]
    traits = Traits(stretched=len(tokens) > short_context(network.source))
    logits = all_logits(reference(network), tokens, traits)[-len(expected) :]
    return np.abs(log_softmax(logits) - log_softmax(expected))


def test_we_write_what_llama_cpp_writes(folder):
    ours, theirs = converted(folder), ModelFile.open(TINY)
    naming = {"general.name", "general.size_label"}
    assert all(
        ours.metadata[key] == theirs.metadata[key] for key in theirs.metadata.keys() - naming
    )
    assert ours.tensors.keys() == theirs.tensors.keys()
    for name, tensor in theirs.tensors.items():
        assert ours.tensors[name].format == tensor.format
        np.testing.assert_allclose(ours.tensors[name].to_floats(), tensor.to_floats(), rtol=1e-6)


@pytest.mark.parametrize(
    ("output_type", "tolerance"), [("f16", 1e-4), ("q8_0", 0.03), ("q4_0", 0.4)]
)
def test_output_types(folder, output_type, tolerance):
    file = converted(folder, output_type)
    assert file.tensors["blk.0.ffn_up.weight"].format.name == output_type.upper()
    assert errors(file, EXPECTED["logits"]).mean() < tolerance


@pytest.mark.parametrize("scaling", ROPE_CHANGES)
def test_rope_scalings_match_transformers(folder, scaling):
    edit(folder / "config.json", **ROPE_CHANGES[scaling])
    assert errors(converted(folder), np.load(FIXTURE / "rope.npz")[scaling]).max() < 0.002


def test_the_layout_of_newer_transformers(folder):
    config = json.loads((folder / "config.json").read_text())
    config["rope_parameters"] = config.pop("rope_scaling") | {
        "rope_theta": config.pop("rope_theta")
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_bytes(b"one\r\ntwo")
    weights = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shards = {name: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file(
            {name: weights[name] for name in weights if shards[name] == shard}, folder / shard
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    file = converted(folder)
    assert file.metadata["tokenizer.chat_template"] == "one\ntwo"
    assert errors(file, EXPECTED["logits"]).max() < 0.002


def test_generation_config_gives_sampling_defaults_and_end_tokens(folder):
    changes = {"temperature": 0.6, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.1}
    edit(folder / "generation_config.json", **changes, eos_token_id=[490, 492, 491])
    file = converted(folder)
    s = sampling_defaults(file)
    assert (s.temperature, s.top_k, s.top_p, s.repeat_penalty, s.min_p) == (0.6, 20, 0.9, 1.1, 0.05)
    ends = [file.metadata[f"tokenizer.ggml.{name}_token_id"] for name in ("eos", "eot", "eom")]
    assert ends == [492, 490, 491]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(folder, encoding):
    clean = converted(folder).path.read_bytes()
    for path in folder.glob("*.json"):
        path.write_text(path.read_text(), encoding, newline="\r\n")
    assert converted(folder).path.read_bytes() == clean


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: edit(f / "config.json", model_type="mamba"), "family 'mamba'"),
        (lambda f: edit(f / "config.json", hidden_size="wide"), "config.json: hidden_size: "),
        (lambda f: edit(f / "config.json", rope_theta=float("nan")), "rope_theta: .* finite"),
        (lambda f: edit(f / "config.json", rope_scaling={"type": "spiral"}), "'spiral'"),
        (lambda f: edit(f / "tokenizer.json", pre_tokenizer=None), "not byte-level BPE"),
        (
            lambda f: edit(f / "config.json", vocab_size=None),
            "vocab_size: field required",
        ),
        (lambda f: (f / "config.json").write_text("{"), "config.json is not valid JSON"),
        (lambda f: edit(f / "config.json", num_hidden_layers=4), "lacks model.layers.3"),
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "tokenizer.json").unlink(), "tokenizer.json"),
        (lambda f: (f / "model.safetensors").write_bytes(b"\x10\0\0"), "cut off"),
    ],
)
def test_a_bad_checkpoint_is_named_and_the_old_file_stays(folder, damage, cause):
    (folder.parent / "out.gguf").write_text("earlier")
    damage(folder)
    with pytest.raises(ModelError, match=cause):
        converted(folder)
    assert {path.name for path in folder.parent.iterdir()} == {"tiny", "out.gguf"}
    assert (folder.parent / "out.gguf").read_text() == "earlier"


def test_a_folder_is_converted_once_and_again_when_it_changes(folder):
    first = locate_on_disk(str(folder))
    written = first.stat().st_mtime_ns
    assert ModelFile.open(first).tensors["output.weight"].format.name == "Q8_0"
    assert locate_on_disk(f"{folder}/").stat().st_mtime_ns == written
    half = ModelFile.open(locate_on_disk(f"{folder}:F16"))
    assert half.tensors["output.weight"].format.name == "F16"
    edit(folder / "generation_config.json", top_k=7)
    assert sampling_defaults(ModelFile.open(locate_on_disk(str(folder)))).top_k == 7
    assert not first.exists()
    assert half.path.exists()


def test_a_damaged_conversion_is_made_again(folder):
    path = locate_on_disk(str(folder))
    sound = path.read_bytes()
    path.write_bytes(sound[:-100])
    assert locate_on_disk(str(folder)).read_bytes() == sound
    assert path.parent.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "located",
    [
        lambda: locate_on_disk(str(FIXTURE / "hf")),
        lambda: projector_on_disk(str(vision.checkpoint("qwen35"))),
        lambda: locate_adapter(str(checkpoint("phi3-lora")), opened("phi3")),
    ],
    ids=["model", "projector", "adapter"],
)
def test_the_work_of_an_earlier_converter_is_redone(located, tmp_path, monkeypatch):
    monkeypatch.setenv("STRETTO_CACHE", str(tmp_path))
    current = make_outdated(path := located())
    assert located() == path
    assert path.read_bytes() == current


def test_a_file_without_the_converters_version_is_used_as_it_is(folder):
    make_outdated(path := converted(folder).path)
    assert errors(ModelFile.open(locate_on_disk(str(path))), EXPECTED["logits"]).max() < 0.002


def test_a_dangling_link_is_named(folder):
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors").symlink_to("gone")
    with pytest.raises(ModelError, match=r"model\.safetensors: No such file"):
        locate_on_disk(str(folder))
