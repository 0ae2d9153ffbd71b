"""Heads that draft: MTP blocks inside a checkpoint, and the folders of EAGLE3 and DFlash."""

import numpy as np
import pytest
from support.checkpoints import Variant, assert_same, own_keys
from support.fixtures import checkpoint, converted
from support.heads import HEADS

from stretto.cli.convert import run
from stretto.core.errors import ModelError
from stretto.weights.locate import locate
from stretto.weights.model_file import ModelFile

ABSENT = object()
LAYERS = "eagle_aux_hidden_state_layer_ids"
QWENS = [name for name in HEADS if name.startswith("qwen") and name.endswith("-mtp")]


def opened(name):
    return ModelFile.open(converted(name))


def changed(name, place, config=(), tensors=()):
    variant = Variant(name, place)
    for own, changes in (variant.config, dict(config)), (variant.tensors, dict(tensors)):
        own |= changes
        for key in [key for key, value in changes.items() if value is ABSENT]:
            del own[key]
    return variant


@pytest.mark.parametrize("name", QWENS)
def test_qwens_mtp_block_follows_the_models_own(name):
    file, plain = opened(name), opened(name.removesuffix("-mtp"))
    count = own_keys(plain)["block_count"]
    assert own_keys(file) == own_keys(plain) | {"block_count": count + 1, "nextn_predict_layers": 1}
    last, extra = f"blk.{count - 1}.", f"blk.{count}."
    block = {tensor.replace(last, extra) for tensor in plain.tensors}
    block |= {f"{extra}nextn.{n}.weight" for n in ("eh_proj", "enorm", "hnorm", "shared_head_norm")}
    assert file.tensors.keys() == plain.tensors.keys() | block


def test_qwens_mtp_norms_gain_their_one(tmp_path):
    stored, file = Variant("qwen35-mtp", tmp_path).tensors, opened("qwen35-mtp")
    for source, name in {
        "pre_fc_norm_embedding": "nextn.enorm",
        "pre_fc_norm_hidden": "nextn.hnorm",
        "norm": "nextn.shared_head_norm",
        "layers.0.self_attn.q_norm": "attn_q_norm",
    }.items():
        wanted = stored[f"mtp.{source}.weight"].astype(np.float32) + 1
        np.testing.assert_array_equal(file.tensors[f"blk.3.{name}.weight"].to_floats(), wanted)


def test_a_promised_block_may_be_absent(tmp_path):
    variant = Variant("glm4moe", tmp_path)
    variant.tensors = {name: t for name, t in variant.tensors.items() if ".layers.3." not in name}
    keys = own_keys(variant.converted())
    assert (keys["block_count"], keys.get("nextn_predict_layers")) == (3, None)


def test_deepseeks_block_is_kept(tmp_path):
    variant, glm = Variant("deepseek3", tmp_path / "a"), Variant("glm4moe", tmp_path / "b").tensors
    variant.tensors |= {n.replace("layers.2", "layers.3"): t for n, t in variant.tensors.items()}
    for part in "eh_proj", "enorm", "hnorm", "shared_head.head":
        variant.tensors[name] = glm[name := f"model.layers.3.{part}.weight"]
    keys = own_keys(file := variant.converted("q4_0"))
    assert (keys["block_count"], keys["nextn_predict_layers"]) == (4, 1)
    assert {"blk.3.attn_k_b.weight", "blk.3.nextn.eh_proj.weight"} < file.tensors.keys()
    assert file.tensors["blk.3.nextn.shared_head_head.weight"].format.name == "Q8_0"


def test_eagle3_gets_absolute_ids_and_adjacent_pairs(tmp_path):
    variant = changed("qwen35-eagle3", tmp_path, tensors={"t2d": np.zeros(512, bool)})
    file = variant.converted()
    assert (ids := file.tensors["d2t"]).format.name == "I64"
    assert list(ids.data.view("<i8").ravel()) == list(np.arange(160) + variant.tensors["d2t"])
    keys = variant.tensors["midlayer.self_attn.k_proj.weight"].astype(np.float32)
    written = file.tensors["blk.0.attn_k.weight"].to_floats()
    np.testing.assert_array_equal(written[:4], keys[[0, 16, 1, 17]])
    assert not any(key.startswith("tokenizer.") for key in file.metadata)
    assert_same(file, opened("qwen35-eagle3"))


@pytest.mark.parametrize(
    ("name", "changes", "keys"),
    [
        ("qwen35-eagle3", {}, {"target_layers": None, "vocab_size": 512, "norm_before_fc": False}),
        ("qwen35-eagle3", {"architectures": ["LlamaForCausalLM"]}, {"target_hidden_size": 64}),
        ("qwen35-eagle3", {"eagle_config": {LAYERS: [1, 5, 8]}}, {"target_layers": [2, 6, 9]}),
        (
            "qwen3-eagle3",
            {"vocab_size": None},
            {"target_layers": [0, 1, 2], "embedding_length": 64, "rope.freq_base": 5e5},
        ),
        (
            "qwen35-dflash",
            {},
            {"target_layers": [1, 2], "attention.causal": None, "attention.sliding_window": None},
        ),
        ("qwen35-dflash", {"is_causal": True}, {"attention.causal": True, "block_size": 16}),
        (
            "qwen35-dflash",
            {"dflash_config": {"mask_token_id": 5}, "num_target_layers": 36},
            {"target_layers": [2, 34]},
        ),
        ("qwen3-dflash", {}, {"attention.sliding_window": 20, "block_size": 8}),
    ],
)
def test_settings(name, changes, keys, tmp_path):
    written = own_keys(changed(name, tmp_path, changes).converted())
    assert {key: written.get(key) for key in keys} == keys


@pytest.mark.parametrize(
    ("name", "config", "tensors", "cause"),
    [
        ("qwen35-mtp", {}, {"mtp.fc.weight": ABSENT}, "lacks model.layers.3.eh_proj"),
        ("qwen35-mtp", {}, {"mtp.fc.weight": np.ones((64, 64))}, r"eh_proj.weight has the shape"),
        ("glm4moe", {"num_hidden_layers": 4}, {}, r"the tensor 'model\.layers\.3\.eh_proj"),
        ("qwen35-eagle3", {"num_hidden_layers": 2}, {}, "2 layers in an EAGLE3 head"),
        ("qwen35-eagle3", {"vocab_size": ABSENT}, {}, "vocab_size: field required"),
        ("qwen35-eagle3", {"vocab_size": 200}, {}, "offsets into a vocabulary of 200"),
        ("qwen35-eagle3", {"draft_vocab_size": 100}, {}, r"lm_head.* calls for \(100, 64\)"),
        ("qwen35-eagle3", {LAYERS: [1, 2]}, {}, r"fc.weight has the shape \(64, 192\)"),
        ("qwen35-eagle3", {LAYERS: [1, 2, -1]}, {}, rf"{LAYERS}\[2\]: "),
        ("qwen35-eagle3", {"norm_before_fc": True}, {}, "lacks input_norm.weight"),
        ("qwen35-eagle3", {"num_key_value_heads": 4}, {}, r"attn_k.weight has the shape"),
        ("qwen35-eagle3", {}, {"d2t": ABSENT}, "lacks d2t"),
        ("qwen35-eagle3", {}, {"d2t": np.zeros(160)}, "not 160 integer offsets"),
        ("qwen35-eagle3", {}, {"lm_head.weight": ABSENT}, "lacks lm_head.weight"),
        ("qwen3-eagle3", {"norm_before_fc": False}, {}, "the tensor 'input_norm.weight'"),
        ("qwen3-eagle3", {"speculators_model_type": "dflash"}, {}, "speculators_model_type = "),
        ("qwen3-dflash", {"dflash_config": {}}, {}, "dflash_config.mask_token_id: field required"),
        ("qwen3-dflash", {"vocab_size": 500}, {}, "mask_token_id = 501, beyond"),
        ("qwen3-dflash", {"block_size": 1}, {}, "block_size: "),
        ("qwen3-dflash", {}, {"hidden_norm.weight": ABSENT}, "lacks hidden_norm.weight"),
        ("qwen3-dflash", {}, {"markov_head.markov_w1.weight": np.ones((4, 4))}, "'markov_head"),
    ],
)
def test_a_bad_head_is_named(name, config, tensors, cause, tmp_path):
    with pytest.raises(ModelError, match=cause):
        changed(name, tmp_path, config, tensors).converted()


def test_a_heads_folder_is_located_and_converted_as_a_models_is(tmp_path):
    folder = str(checkpoint("qwen3-dflash"))
    file = ModelFile.open(locate(folder))
    assert file.metadata["general.architecture"] == "dflash"
    assert file.metadata["tokenizer.ggml.mask_token_id"] == 501
    run({"source": folder, "outfile": str(path := tmp_path / "head.gguf")})
    assert path.read_bytes() == file.path.read_bytes()


def test_a_pickle_is_refused(tmp_path):
    folder = Variant("qwen35-eagle3", tmp_path).folder
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(ModelError, match=r"only as pytorch_model\.bin"):
        locate(str(folder))
