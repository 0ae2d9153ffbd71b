"""PEFT folders. A converted adapter must equal what merging it does to the converted model."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.checkpoints import Variant
from support.fixtures import TEXT, converted

from stretto.core.errors import ModelError
from stretto.models import build_network
from stretto.models.lora import Adapter
from stretto.weights.locate import locate_adapter
from stretto.weights.model_file import ModelFile

RANK, PREFIX = 2, "base_model.model."
QUERY = "model.layers.0.self_attn.q_proj"


def opened(name):
    return ModelFile.open(converted(name))


def write_peft(folder, tensors, **config):
    folder.mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK} | config
    (folder / "adapter_config.json").write_text(json.dumps(config))
    tensors = {PREFIX + name: np.ascontiguousarray(t, np.float32) for name, t in tensors.items()}
    save_file(tensors, folder / "adapter_model.safetensors")
    return str(folder)


def pair(module, a, b):
    return {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}


def ones(module, inputs, outputs, rank=RANK):
    return pair(module, np.ones((rank, inputs)), np.ones((outputs, rank)))


def changes(path):
    """What the file adds to each matrix."""
    file, found = ModelFile.open(path), {}
    for name in {name.rpartition(".")[0] for name in file.tensors}:
        a, b = (file.tensors[f"{name}.lora_{half}"].to_floats() for half in "ab")
        product = a @ b.T if name == "token_embd.weight" else b @ a
        found[name] = product * file.metadata["adapter.lora.alpha"] / b.shape[-1]
    return found


def small_integers(rng, *shape):
    """Their products are exact in any format."""
    return rng.integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize("name", [*(n for n in TEXT if "mxfp4" not in n), "bert", "nomic-bert"])
def test_every_matrix_is_rearranged_as_the_models_is(name, tmp_path):
    model, rng, pairs = Variant(name, tmp_path), np.random.default_rng(0), {}
    further = f".layers.{model.text_config.get('num_hidden_layers')}."  # MTP, unseen by PEFT
    model.tensors = {source: t for source, t in model.tensors.items() if further not in source}
    for source, tensor in model.tensors.items():
        module, shape = source.removesuffix(".weight"), tensor.shape
        if re.search(r"\.experts\.(gate_up|down)_proj$|(in|out)put_linear", module):
            if inputs_first := name == "gpt-oss":
                shape = shape[0], shape[2], shape[1]
            a, b = (
                small_integers(rng, *s) for s in [(shape[0], RANK, shape[2]), (*shape[:2], RANK)]
            )
            stem = re.sub(r"\.(experts\.\w+|\w+put_linear)$", ".experts", module)
            stem += ".base_layer" * bool(re.search("gate_up|input", module))
            pairs |= pair(stem, a.reshape(-1, shape[2]), b.transpose(1, 2, 0).reshape(shape[1], -1))
            model.tensors[source] = (b @ a).swapaxes(1, 2) if inputs_first else b @ a
        elif re.search("embed_tokens$|word_embeddings", module):
            a, b = small_integers(rng, RANK, shape[0]), small_integers(rng, shape[1], RANK)
            pairs |= {f"{module}.lora_embedding_A": a, f"{module}.lora_embedding_B": b}
            pairs[f"{module}.base_layer.weight"], model.tensors[source] = tensor, (b @ a).T
        elif len(shape) == 2 and not re.search("embed|bias", module):
            a, b = small_integers(rng, RANK, shape[1]), small_integers(rng, shape[0], RANK)
            pairs |= pair(module, a, b)
            model.tensors[source] = b @ a
    base, wanted = opened(name), model.converted().tensors
    path = locate_adapter(write_peft(tmp_path / "peft", pairs), base)
    found = changes(path)
    fixed = re.compile(r"conv1d|per_layer_token|position_embd|token_types|\.bias")
    assert found.keys() == {
        n for n, t in wanted.items() if len(t.shape) > 1 and not fixed.search(n)
    }
    for tensor, change in found.items():
        np.testing.assert_array_equal(change, wanted[tensor].to_floats(), tensor)
    build_network(base, adapters=[Adapter(path, base)])


@pytest.mark.parametrize(
    ("config", "scales"),
    [
        ({"lora_alpha": 6}, (3, 6 / 8)),
        ({"lora_alpha": 6, "use_rslora": True}, (6 / 2**0.5, 6 / 8**0.5)),
        ({"lora_alpha": 6, "alpha_pattern": {r"1\.self_attn\.q_proj": 4, "_proj": 9}}, (3, 4 / 8)),
        ({"lora_alpha": 0}, (0, 0)),
    ],
)
def test_each_modules_scale_is_folded_in(config, scales, tmp_path):
    tensors = ones(QUERY, 128, 256) | ones(QUERY.replace("0", "1"), 128, 256, rank=8)
    found = changes(locate_adapter(write_peft(tmp_path, tensors, **config), opened("mistral")))
    for block, (scale, rank) in enumerate(zip(scales, (RANK, 8), strict=True)):
        np.testing.assert_allclose(found[f"blk.{block}.attn_q.weight"], scale * rank, rtol=1e-6)


def test_experts_that_an_adapter_leaves_alone_are_unchanged(tmp_path):
    base = opened("qwen3moe")
    count, outputs, inputs = base.tensors["blk.1.ffn_up_exps.weight"].shape
    tensors = ones("model.layers.1.mlp.experts.1.up_proj", inputs, outputs)
    (change,) = changes(locate_adapter(write_peft(tmp_path, tensors), base)).values()
    assert list(change.max(axis=(1, 2))) == [RANK * (expert == 1) for expert in range(count)]


def test_an_invocation_is_kept(tmp_path):
    folder = write_peft(tmp_path, ones(QUERY, 128, 256), alora_invocation_tokens=[5, 7])
    assert Adapter(locate_adapter(folder, base := opened("mistral")), base).invocation == [5, 7]


def test_a_folder_is_converted_once_and_again_when_it_changes(tmp_path):
    folder, base = write_peft(tmp_path, ones(QUERY, 128, 256)), opened("mistral")
    first = locate_adapter(folder, base)
    written = first.stat().st_mtime_ns
    assert locate_adapter(folder, base).stat().st_mtime_ns == written
    assert locate_adapter(str(first), base) == first
    with pytest.raises(ModelError, match="does not fit"):
        locate_adapter(folder, opened("qwen3moe"))
    write_peft(tmp_path, ones(QUERY, 128, 256), lora_alpha=100)
    assert changes(locate_adapter(folder, base))["blk.0.attn_q.weight"].max() == 100
    assert not first.exists()


FITTING = ones(QUERY, 128, 256)


@pytest.mark.parametrize(
    ("tensors", "config", "cause"),
    [
        (ones(QUERY, 96, 256), {}, f"{QUERY}.lora_A.weight is for a matrix of (256, 96)"),
        (ones(QUERY, 128, 250), {}, f"{QUERY}.lora_A.weight is for a matrix of (250, 128)"),
        (ones(QUERY.replace("0", "9"), 128, 256), {}, "9.self_attn.q_proj.lora_A.weight is for a"),
        (ones("model.layers.0.self_attn.qkv_proj", 128, 256), {}, "the model does not have"),
        (ones("model.layers.0.mlp.experts", 128, 256), {}, "does not fit the model's experts"),
        (ones("model.layers.0.mlp.experts.0.up_proj", 4, 4), {}, "beyond the model's 0 experts"),
        (ones("model.visual.blocks.0.attn.qkv", 4, 4), {}, "changes nothing"),
        (pair(QUERY, np.ones((2, 128)), np.ones((256, 3))), {}, "not one of a pair"),
        ({f"{QUERY}.lora_B.weight": np.ones((256, 2))}, {}, "lora_B.weight is not one of a pair"),
        (FITTING | {f"{QUERY}.lora_magnitude_vector": np.ones(256)}, {}, "vector, part of DoRA"),
        (FITTING | {"lm_head.weight": np.ones((512, 128))}, {}, "lm_head.weight, a whole weight"),
        (FITTING | {"lm_head.base_layer.weight": np.ones((520, 128))}, {}, "520 rows, for 512"),
        (FITTING, {"peft_type": "IA3"}, "the type 'IA3'"),
        (FITTING, {"init_lora_weights": "pissa_niter_4"}, "init_lora_weights"),
        (FITTING, {"layer_replication": [[0, 1], [0, 1]]}, "layer_replication"),
        (FITTING, {"lora_alpha": "high"}, "lora_alpha: "),
        (FITTING, {"alpha_pattern": {"[": 1}}, "alpha_pattern: "),
    ],
)
def test_refusals(tensors, config, cause, tmp_path):
    with pytest.raises(ModelError, match=re.escape(cause)):
        locate_adapter(write_peft(tmp_path, tensors, **config), opened("mistral"))


def test_a_folder_that_is_no_adapter(tmp_path):
    with pytest.raises(ModelError, match=r"has no adapter_config\.json"):
        locate_adapter(str(tmp_path), opened("mistral"))
