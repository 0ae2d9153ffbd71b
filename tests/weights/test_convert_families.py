"""The ways in which real checkpoints of a family differ, and what cannot be converted."""

import json
import re

import ml_dtypes
import numpy as np
import pytest
from gguf import PoolingType
from support.checkpoints import Variant, assert_same, own_keys
from support.fixtures import TEXT, checkpoint, converted

from stretto.core.errors import ModelError
from stretto.weights.convert import convert, tensors
from stretto.weights.locate import locate_on_disk
from stretto.weights.model_file import ModelFile

EMBEDDINGS, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def opened(name):
    return ModelFile.open(converted(name))


@pytest.mark.parametrize("name", [*TEXT, "xlm-roberta"])
def test_the_size_of_a_slab_changes_nothing(name, tmp_path, monkeypatch):
    whole = converted(name).read_bytes()
    monkeypatch.setattr(tensors, "_SLAB", 1000)
    convert(checkpoint(name), tmp_path / "out.gguf", "bf16", name)
    assert (tmp_path / "out.gguf").read_bytes() == whole


@pytest.mark.parametrize(
    ("name", "parts"),
    [("qwen3moe", ("gate_proj", "up_proj", "down_proj")), ("mixtral", ("w1", "w3", "w2"))],
)
def test_experts_may_be_fused(name, parts, tmp_path):
    variant = Variant(name, tmp_path)
    suffix, count = f".0.{parts[0]}.weight", own_keys(opened(name))["expert_count"]
    stems = [n.removesuffix(suffix) for n in variant.tensors if n.endswith(f"experts{suffix}")]
    assert stems
    for stem in stems:
        gate, up, down = (
            np.stack([variant.tensors.pop(f"{stem}.{e}.{part}.weight") for e in range(count)])
            for part in parts
        )
        stem = stem.replace("block_sparse_moe", "mlp")
        variant.tensors[f"{stem}.gate_up_proj"] = np.concatenate([gate, up], axis=1)
        variant.tensors[f"{stem}.down_proj"] = down
    assert_same(variant.converted(), opened(name))


@pytest.mark.parametrize("prefix", ["model.language_model.", "language_model.model."])
def test_a_multimodal_checkpoint_gives_its_text_half(prefix, tmp_path):
    variant = Variant("qwen2", tmp_path)
    variant.config = {"model_type": "llava", "text_config": variant.config}
    variant.tensors = {re.sub(r"^model\.", prefix, n): t for n, t in variant.tensors.items()}
    for other in "model.vision_tower.blocks.0", "multi_modal_projector.linear", "mtp.fc":
        variant.tensors[f"{other}.weight"] = np.ones((4, 4), np.float32)
    assert_same(variant.converted(), opened("qwen2"))


def test_a_block_that_predicts_further_tokens_is_skipped_in_other_families(tmp_path):
    variant = Variant("qwen2", tmp_path)
    beyond = variant.config["num_hidden_layers"]
    variant.tensors[f"model.layers.{beyond}.eh_proj.weight"] = np.ones((4, 4), np.float32)
    variant.config["num_nextn_predict_layers"] = 1
    assert_same(variant.converted(), opened("qwen2"))
    variant.config["num_nextn_predict_layers"] = 0
    with pytest.raises(ModelError, match=f"layers.{beyond}.* in a model of {beyond} layers"):
        variant.converted()


def test_a_head_is_tied_only_if_it_is_absent_or_a_copy(tmp_path):
    variant = Variant("mistral", tmp_path)
    variant.config["tie_word_embeddings"] = True
    assert "output.weight" in variant.converted().tensors
    variant.tensors[HEAD] = variant.tensors[EMBEDDINGS]
    assert "output.weight" not in variant.converted().tensors
    del variant.tensors[EMBEDDINGS]
    assert variant.converted().tensors.keys() == opened("mistral").tensors.keys() - {
        "output.weight"
    }
    variant.tensors[EMBEDDINGS] = variant.tensors.pop(HEAD)
    variant.config["tie_word_embeddings"] = False
    with pytest.raises(ModelError, match="lacks lm_head"):
        variant.converted()


def test_an_embedder_needs_no_head(tmp_path):
    variant = Variant("qwen3-embedding", tmp_path)
    variant.config |= {"architectures": ["Qwen3ForCausalLM"], "tie_word_embeddings": False}
    assert_same(variant.converted(), opened("qwen3-embedding"))


def test_a_padded_table_gets_unused_tokens(tmp_path):
    variant = Variant("mistral", tmp_path)
    variant.config["vocab_size"] += 32
    for name in EMBEDDINGS, HEAD:
        variant.tensors[name] = np.concatenate([table := variant.tensors[name], table[:32]])
    assert variant.converted().metadata["tokenizer.ggml.tokens"][512:][-1] == "[PAD543]"


ABSENT = object()
LOCAL, GLOBAL = "sliding_attention", "full_attention"
WINDOW, PATTERN = "attention.sliding_window", "attention.sliding_window_pattern"


@pytest.mark.parametrize(
    ("name", "changes", "keys"),
    [
        ("mistral", {"sliding_window": ABSENT}, {WINDOW: 4096}),
        ("mistral", {"sliding_window": None}, {WINDOW: None}),
        ("mixtral", {"rope_theta": ABSENT}, {"rope.freq_base": 1e6}),
        ("qwen2", {"sliding_window": 8, "use_sliding_window": False}, {WINDOW: None}),
        (
            "qwen2",
            {"sliding_window": 8, "use_sliding_window": True, "max_window_layers": 1},
            {WINDOW: 8, PATTERN: [False, True]},
        ),
        ("qwen3moe", {"norm_topk_prob": ABSENT}, {"expert_weights_norm": False}),
        ("gemma3", {"query_pre_attn_scalar": ABSENT}, {"attention.scale": 1 / 16}),
        ("gemma3", {"sliding_window_pattern": 2, "layer_types": ABSENT}, {PATTERN: 2}),
        (
            "gemma3",
            {
                "rope_scaling": ABSENT,
                "rope_parameters": {
                    GLOBAL: {"rope_type": "linear", "factor": 2, "rope_theta": 5e5},
                    LOCAL: {"rope_type": "default", "rope_theta": 500},
                },
            },
            {"rope.freq_base": 5e5, "rope.freq_base_swa": 500, "rope.scaling.factor": 2},
        ),
        ("gpt-oss", {"layer_types": [GLOBAL, LOCAL, LOCAL]}, {PATTERN: [False, True, True]}),
        ("gpt-oss", {"rope_scaling": ABSENT}, {"rope.scaling.yarn_truncate": False}),
        ("deepseek2-grouped", {"topk_method": "greedy"}, {"expert_group_count": 1}),
        ("xlm-roberta", {"max_position_embeddings": 34}, {"context_length": 32}),
    ],
)
def test_settings(name, changes, keys, tmp_path):
    variant = Variant(name, tmp_path)
    variant.text_config |= changes
    for key in [key for key, value in changes.items() if value is ABSENT]:
        del variant.text_config[key]
    if name == "xlm-roberta":
        table = next(n for n in variant.tensors if "position_embeddings" in n)
        variant.tensors[table] = variant.tensors[table][:34]
    written = own_keys(variant.converted())
    assert {key: written.get(key) for key in keys} == keys


def test_gemma4_may_list_its_heads_by_layer(tmp_path):
    config = (variant := Variant("gemma4-moe", tmp_path)).text_config
    own = {"head_dim": config.pop("global_head_dim")}
    own["num_key_value_heads"] = config.pop("num_global_key_value_heads")
    layers = [layer for layer, kind in enumerate(config["layer_types"]) if kind == GLOBAL]
    config["per_layer_config"] = {f"{layer:02}": own for layer in layers}
    assert_same(variant.converted(), opened("gemma4-moe"))


def test_deepseek_may_rotate_halves(tmp_path):
    variant = Variant("deepseek3", tmp_path)
    turned, config = variant.config["qk_rope_head_dim"], variant.config
    config["rope_interleave"] = False
    for name, tensor in variant.tensors.items():
        if match := re.search(r"(q_b_proj)|kv_a_proj", name):
            still = config["qk_nope_head_dim" if match[1] else "kv_lora_rank"]
            order = np.r_[:still, still : still + turned : 2, still + 1 : still + turned : 2]
            by_head = tensor.reshape(-1, still + turned, *tensor.shape[1:])
            variant.tensors[name] = by_head[:, order].reshape(tensor.shape)
    file = variant.converted()
    del file.metadata["deepseek2.rope.reordered"]
    assert_same(file, opened("deepseek3"))


@pytest.mark.parametrize("tile", [None, [48, 32]])
def test_fp8_is_widened(tile, tmp_path):
    variant, name = Variant("mistral", tmp_path), "model.layers.0.mlp.up_proj"
    codes = (64 * variant.tensors[f"{name}.weight"]).astype(ml_dtypes.float8_e4m3fn)
    rows, columns = tile or codes.shape
    counts = -(-len(codes) // rows), -(-codes.shape[1] // columns)
    scales = 2.0 ** np.random.default_rng(0).integers(-8, -2, counts)
    variant.config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": tile}
    variant.tensors[f"{name}.weight"] = codes
    with pytest.raises(ModelError, match=r"already quantized \(.*up_proj.weight is F8_E4M3"):
        variant.converted()
    variant.tensors[f"{name}.weight_scale_inv"] = scales if tile else scales.reshape(())
    variant.tensors[f"{name}.activation_scale"] = np.ones((), np.float32)
    each = np.kron(scales, np.ones((rows, columns)))[: len(codes), : codes.shape[1]]
    written = variant.converted().tensors["blk.0.ffn_up.weight"].to_floats()
    np.testing.assert_array_equal(written, codes.astype(np.float32) * each)


@pytest.mark.parametrize(
    ("name", "tensor", "kind"),
    [
        ("qwen35moe", "blk.0.ffn_gate_inp.weight", "F32"),
        ("qwen35moe", "blk.0.ffn_gate_inp_shexp.weight", "F32"),
        ("qwen35moe", "blk.0.ssm_conv1d.weight", "F32"),
        ("qwen35moe", "blk.0.ffn_up_exps.weight", "Q4_0"),
        ("gpt-oss-mxfp4", "blk.0.ffn_up_exps.weight", "MXFP4"),
        ("gpt-oss", "blk.0.ffn_up_exps.bias", "F32"),
        ("bert-reranker", "position_embd.weight", "F32"),
        ("bert-reranker", "token_types.weight", "F32"),
        ("bert-reranker", "cls.weight", "F16"),
    ],
)
def test_formats(name, tensor, kind, tmp_path):
    assert Variant(name, tmp_path).converted("q4_0").tensors[tensor].format.name == kind


def test_old_bert_names_and_training_heads(tmp_path):
    variant = Variant("bert", tmp_path)
    variant.tensors = {
        "bert." + n.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t
        for n, t in variant.tensors.items()
    }
    variant.tensors["bert.embeddings.position_ids"] = np.arange(8)[None]
    variant.tensors["cls.predictions.bias"] = np.ones(8, np.float32)
    assert_same(variant.converted(), opened("bert"))


@pytest.mark.parametrize(
    ("config", "pooling"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, PoolingType.CLS),
        ({"pooling_mode": "lasttoken"}, PoolingType.LAST),
        ({"pooling_mode": ["mean"]}, PoolingType.MEAN),
    ],
)
def test_pooling_is_read_and_a_change_of_it_is_noticed(config, pooling, tmp_path):
    variant = Variant("bert", tmp_path)
    locate_on_disk(str(variant.folder))
    variant.write("1_Pooling/config.json", config)
    assert (
        ModelFile.open(locate_on_disk(str(variant.folder))).metadata["bert.pooling_type"] == pooling
    )


def test_qwens_reranker_is_known_by_its_name_or_its_modules(tmp_path):
    variant = Variant("qwen3-reranker", tmp_path)
    (variant.folder / "README.md").write_text("# Chat\n\n# Qwen3-Reranker is another model")
    assert "cls.output.weight" not in variant.converted(name="chat").tensors
    assert_same(file := variant.converted(name="Qwen3-Reranker-4B"), opened("qwen3-reranker"))
    assert re.search("{query}.*\n.*{document}", file.metadata["tokenizer.chat_template.rerank"])
    variant.write("modules.json", [{"type": "Transformer"}, {"type": "LogitScore", "path": "1_S"}])
    variant.write("1_S/config.json", {"true_token_id": 488, "false_token_id": 489})
    assert_same(variant.converted(name="ranker"), opened("qwen3-reranker"))


@pytest.mark.parametrize(("labels", "yes_and_no"), [([3], [3, 0]), ([3, 5], [5, 3])])
def test_qwens_classifier_becomes_yes_and_no(labels, yes_and_no, tmp_path):
    variant = Variant("qwen3-reranker", tmp_path)
    variant.tensors["score.weight"] = np.outer(labels, np.ones(64, np.float32))
    rows = variant.converted().tensors["cls.output.weight"].to_floats()
    assert list(rows[:, 0]) == yes_and_no


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("mistral", {"hidden_act": "gelu"}, "hidden_act = 'gelu'"),
        ("mistral", {"partial_rotary_factor": 0.5}, "partial_rotary_factor = 0.5"),
        ("mistral", {"head_dim": 50}, r"[qk]_proj.weight has the shape"),
        ("mistral", {"head_dim": 2**30}, "RoPE in 1073741824 dimensions"),
        ("mistral", {"vocab_size": 600}, "the embedding table has the shape"),
        ("mixtral", {"num_local_experts": 99}, "experts, and config.json says 99"),
        ("gemma3", {"attn_logit_softcapping": 50}, "attn_logit_softcapping = 50"),
        ("gemma3", {"layer_types": [GLOBAL]}, "1 layer_types for"),
        ("gemma3", {"rope_parameters": {LOCAL: {"rope_type": "yarn"}}}, "in its windowed layers"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4", {"per_layer_config": {"0": {"sliding_window": 4}}}, "sliding_window"),
        ("gpt-oss", {"swiglu_limit": 9}, "swiglu_limit = 9"),
        ("gpt-oss", {"layer_types": [LOCAL, GLOBAL, "chunked"]}, "the type 'chunked'"),
        ("phi3", {"partial_rotary_factor": 0.25}, "RoPE factors for"),
        ("laguna", {"moe_router_logit_softcapping": 5}, "moe_router_logit_softcapping"),
        ("deepseek2", {"norm_topk_prob": True}, "norm_topk_prob = True"),
        ("qwen35", {"linear_num_key_heads": 7}, "linear_attn.* does not fit config.json"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("bert-reranker", {"architectures": ["BertForTokenClassification"]}, "'classifier.bias'"),
        ("nomic-bert", {"moe_every_n_layers": 2}, "moe_every_n_layers = 2"),
    ],
)
def test_a_setting_that_cannot_be_held_is_named(name, changes, cause, tmp_path):
    variant = Variant(name, tmp_path)
    variant.text_config |= changes
    with pytest.raises(ModelError, match=cause):
        variant.converted()


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "pooling 'max_tokens'"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, "pooling 'cls and mean'"),
        ("2_Dense/config.json", {"activation_function": "Tanh"}, "'Tanh' in 2_Dense"),
        ("modules.json", [{"type": "Transformer"}, {"type": "LSTM"}], "the module 'LSTM'"),
        ("modules.json", [{"type": "Pooling", "path": "../other"}], "path: "),
        ("modules.json", {}, "not a JSON list"),
    ],
)
def test_a_module_that_cannot_be_held_is_named(file, content, cause, tmp_path):
    variant = Variant("embeddinggemma", tmp_path)
    (variant.folder / file).write_text(json.dumps(content))
    with pytest.raises(ModelError, match=cause):
        variant.converted()


def test_a_strange_tensor_is_named(tmp_path):
    variant = Variant("qwen2", tmp_path)
    variant.tensors["model.layers.0.self_attn.q_norm.weight"] = np.ones(4, np.float32)
    with pytest.raises(ModelError, match=r"the tensor 'model\.layers\.0\.self_attn\.q_norm"):
        variant.converted()
