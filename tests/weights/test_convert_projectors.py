"""The converter's mmproj files: like llama.cpp's, however a checkpoint is spelled, or refused."""

import json
import shutil

import ml_dtypes  # noqa: F401 (teaches NumPy bf16)
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import fixtures
from support.seeded import VISION_FOLDERS
from support.server import run_stretto
from support.vision import VISION, checkpoint, language, projector

from stretto.core.errors import ModelError
from stretto.weights.convert import convert, convert_projector, has_projector
from stretto.weights.model_file import ModelFile

RECORDED = [name for name in VISION if (VISION_FOLDERS / name / "llama_cpp.json").exists()]


def variant(name, tmp_path, *, outer=(), vision=(), tensors=None):
    folder = shutil.copytree(checkpoint(name), tmp_path / "checkpoint")
    config = json.loads((folder / "config.json").read_text()) | dict(outer)
    config["vision_config"] |= dict(vision)
    (folder / "config.json").write_text(json.dumps(config))
    if tensors:
        save_file(tensors(load_file(folder / "model.safetensors")), folder / "model.safetensors")
    return folder


def fingerprints(converter, folder):
    converter(folder, folder / "out.gguf", "bf16", "variant")
    return fixtures.fingerprints(ModelFile.open(folder / "out.gguf"))


@pytest.mark.parametrize("name", RECORDED)
def test_a_file_has_what_llama_cpps_converter_writes(name):
    recorded = json.loads((VISION_FOLDERS / name / "llama_cpp.json").read_text())
    file = ModelFile.open(projector(name))
    assert {key: file.metadata.get(key) for key in recorded["keys"]} == recorded["keys"]
    assert sum(fixtures.fingerprints(file).values()) == pytest.approx(recorded["fingerprint"], 1e-5)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("qwen2vl", "visual.", "model.visual."),
        ("gemma3", "vision_tower.", "model.vision_tower.vision_model."),
        ("llava-next", "image_newline", "model.image_newline"),
        ("mistral3", "multi_modal_projector.", "model.multi_modal_projector."),
    ],
)
def test_tensors_may_have_another_prefix(name, old, new, tmp_path):
    def renamed(tensors):
        assert any(key.startswith(old) for key in tensors)
        return {key.replace(old, new): values for key, values in tensors.items()}

    folder = variant(name, tmp_path, tensors=renamed)
    for converter, usual in (convert_projector, projector(name)), (convert, language(name)):
        assert fingerprints(converter, folder) == fixtures.fingerprints(ModelFile.open(usual))


def test_qwen3_vls_experts_may_be_transposed(tmp_path):
    def transposed(tensors):
        stacks = {key: values for key, values in tensors.items() if ".experts." in key}
        return tensors | {key: values.swapaxes(1, 2).copy() for key, values in stacks.items()}

    wanted = fixtures.fingerprints(ModelFile.open(language("qwen3vlmoe")))
    assert fingerprints(convert, variant("qwen3vlmoe", tmp_path, tensors=transposed)) == wanted


def test_the_processors_chat_template_is_found(tmp_path):
    folder = variant("smolvlm", tmp_path)
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": "{{ 'with images' }}"}))
    convert(folder, folder / "out.gguf", "f16", "variant")
    assert "with images" in ModelFile.open(folder / "out.gguf").metadata["tokenizer.chat_template"]


def test_only_a_checkpoint_with_an_encoders_weights_has_a_projector(tmp_path):
    def without_tower(tensors):
        return {key: values for key, values in tensors.items() if "visual" not in key}

    assert all(has_projector(checkpoint(name)) for name in VISION)
    assert not has_projector(fixtures.checkpoint("qwen2"))
    assert not has_projector(variant("qwen35", tmp_path, tensors=without_tower))
    with pytest.raises(ModelError, match="has no image encoder"):
        convert_projector(fixtures.checkpoint("qwen2"), tmp_path / "out.gguf", "f16", "qwen2")


def _without_norm(tensors):
    return {key: values for key, values in tensors.items() if "blocks.1.norm2" not in key}


def _with(name, *shape):
    return lambda tensors: tensors | {name: np.ones(shape, np.float32)}


@pytest.mark.parametrize(
    ("name", "changes", "problem"),
    [
        ("llava", {"outer": {"model_type": "paligemma"}}, "'paligemma', which is not supported"),
        ("llava", {"vision": {"model_type": "siglip_vision_model"}}, "'siglip_vision_model'"),
        ("llava", {"outer": {"vision_feature_layer": [-2, -1]}}, "vision_feature_layer"),
        ("llava", {"outer": {"vision_feature_select_strategy": "full"}}, "strategy = 'full'"),
        ("llava", {"outer": {"projector_hidden_act": "relu"}}, "projector_hidden_act"),
        ("gemma3", {"vision": {"patch_size": [14, 7]}}, "patch_size"),
        ("gemma4", {"vision": {"num_key_value_heads": 1}}, "num_key_value_heads = 1"),
        ("pixtral", {"vision": {"rope_theta": 500.0}}, "rope_theta = 500"),
        ("qwen25vl", {"vision": {"fullatt_block_indexes": [0, 2]}}, "fullatt_block_indexes"),
        ("qwen3vl", {"vision": {"deepstack_visual_indexes": [1, 0]}}, "deepstack_visual_indexes"),
        ("qwen2vl", {"tensors": _without_norm}, "lacks the image encoder's layers.1.norm2"),
        ("qwen2vl", {"tensors": _with("visual.extra.weight", 4)}, "'visual.extra.weight'"),
        ("qwen2vl", {"tensors": _with("visual.patch_embed.proj.weight", 4, 4)}, "does not fit"),
    ],
)
def test_what_the_file_cannot_hold_is_refused_by_name(name, changes, problem, tmp_path):
    folder = variant(name, tmp_path, **changes)
    with pytest.raises(ModelError, match=problem):
        convert_projector(folder, folder / "out.gguf", "f16", name)
    assert not list(folder.glob("*out.gguf*"))


def test_the_command_writes_a_projector_in_f16(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_stretto("convert", checkpoint("qwen35"), "--mmproj").returncode == 0
    file = ModelFile.open(tmp_path / "mmproj-vision-qwen35-f16.gguf")
    assert (file.metadata["clip.projector_type"], file.quantization) == ("qwen3vl_merger", "F16")
