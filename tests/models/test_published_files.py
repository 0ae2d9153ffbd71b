"""What downloaded files hold: llama.cpp's keys, and the layouts of its versions and options."""

import json
import math
import re
from contextlib import suppress

import numpy as np
import pytest
from support.fixtures import FAMILIES, fingerprints
from support.matching import (
    EXACT,
    KERNELS,
    distance,
    error,
    logits_of,
    opened,
    weights,
    with_keys,
    with_tensors,
)
from support.models import cpu, run_alone

from stretto.core.batch import Traits
from stretto.core.errors import ModelError
from stretto.models import build_network

RECORDS = {
    path.parent.name: json.loads(path.read_text())
    for path in sorted(FAMILIES.glob("*/llama_cpp.json"))
}
# What llama.cpp's converter loses, so that its files cannot give transformers' answer.
LOST_KEYS = {
    "mistral": {"attention.sliding_window": 24},
    "gpt-oss": {"rope.scaling.yarn_truncate": False},
    "gpt-oss-mxfp4": {"rope.scaling.yarn_truncate": False},
}
LOST_TENSORS = {"bert-reranker": {"cls.weight", "cls.bias"}}  # BERT's pooler


def published(name):
    """Our tensors, which the first test shows to be llama.cpp's, under llama.cpp's keys."""
    file, record = opened(name), RECORDS[name]
    assert file.metadata["general.architecture"] == record["family"]
    own = [key.partition(".")[2] for key in file.metadata if key.startswith(f"{record['family']}.")]
    return with_keys(file, dict.fromkeys(own) | record["keys"] | LOST_KEYS.get(name, {}))


def assert_matches(file, name):
    assert error(file, name) < EXACT
    assert error(file, name, cpu) < KERNELS


def blocks_with(tensors, suffix):
    blocks = [name.removesuffix(suffix) for name in tensors if name.endswith(f".{suffix}")]
    assert blocks
    return blocks


@pytest.mark.parametrize("name", RECORDS)
def test_we_write_the_tensors_that_llama_cpp_writes(name):
    ours = fingerprints(opened(name))
    for lost in LOST_TENSORS.get(name, ()):
        del ours[lost]
    assert ours == pytest.approx(RECORDS[name]["tensors"], abs=2e-4)


@pytest.mark.parametrize("name", RECORDS)
def test_llama_cpps_keys_are_enough(name):
    assert error(published(name), name) < EXACT


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("deepseek2", {"expert_gating_func": None, "expert_group_count": None}),
        ("deepseek3", {"expert_gating_func": None}),  # as in early files of GLM-4.7-Flash
        ("glm4moe", {"expert_gating_func": None}),
        ("mixtral", {"expert_gating_func": 3, "expert_weights_norm": False}),
        ("gemma3", {"rope.freq_base_swa": None}),
        (
            "gemma3",
            {"rope.scaling.type": None, "rope.scaling.factor": None, "rope.scale_linear": 8},
        ),
        ("granite", {"attention.head_count_kv": [1, 1], "rope.scaling.finetuned": True}),
        ("granite", {"expert_count": 0, "expert_used_count": 0}),
        ("qwen2", {"rope.scaling.yarn_attn_factor": 1 / (1 + 0.1 * math.log(4))}),
    ],
)
def test_keys_that_come_and_go(name, keys):
    assert error(with_keys(published(name), keys), name) < EXACT


@pytest.mark.parametrize(
    "keys",
    [
        {"attention.sliding_window_pattern": None},
        {"attention.sliding_window_pattern": 4},
        {"attention.sliding_window_pattern": [False, True, True, True, False]},
        {"rope.dimension_count": None, "rope.dimension_count_swa": None},
        {"rope.scaling.attn_factor": None, "rope.scaling.yarn_attn_factor": 1.0},
    ],
)
def test_the_ways_to_describe_laguna(keys):
    assert error(with_keys(opened("laguna"), keys), "laguna") < EXACT


@pytest.mark.parametrize("name", ["qwen2", "qwen35", "gemma4", "gemma4-moe", "gpt-oss", "bert"])
def test_fused_attention_inputs(name, tmp_path):
    tensors = weights(file := opened(name))
    for block in blocks_with(tensors, "attn_v.weight"):
        for kind in "weight", "bias":
            if f"{block}attn_q.{kind}" in tensors:
                parts = [tensors.pop(f"{block}attn_{part}.{kind}") for part in "qkv"]
                tensors[f"{block}attn_qkv.{kind}"] = np.concatenate(parts)
    assert_matches(with_tensors(file, tensors, tmp_path), name)


@pytest.mark.parametrize("name", ["qwen35moe", "qwen3next", "deepseek3", "gpt-oss"])
def test_fused_experts(name, tmp_path):
    tensors = weights(file := opened(name))
    for block in blocks_with(tensors, "ffn_gate_exps.weight"):
        for kind in "weight", "bias":
            if f"{block}ffn_up_exps.{kind}" in tensors:
                parts = [tensors.pop(f"{block}ffn_{part}_exps.{kind}") for part in ("gate", "up")]
                tensors[f"{block}ffn_gate_up_exps.{kind}"] = np.concatenate(parts, axis=1)
    assert_matches(with_tensors(file, tensors, tmp_path), name)


def test_gemma4_with_its_experts_apart(tmp_path):
    tensors = weights(file := opened("gemma4-moe"))
    for block in blocks_with(tensors, "ffn_gate_up_exps.weight"):
        gate, up = np.split(tensors.pop(f"{block}ffn_gate_up_exps.weight"), 2, axis=1)
        tensors |= {f"{block}ffn_gate_exps.weight": gate, f"{block}ffn_up_exps.weight": up}
    assert_matches(with_tensors(file, tensors, tmp_path), "gemma4-moe")


@pytest.mark.parametrize("fused", [False, True])
def test_gemma4_with_idle_keys_in_the_blocks_that_share(fused, tmp_path):
    tensors = weights(file := opened("gemma4"))
    for block, like in ("blk.4", "blk.0"), ("blk.5", "blk.1"):
        for part in "k", "v", "k_norm":
            tensors[f"{block}.attn_{part}.weight"] = tensors[f"{like}.attn_{part}.weight"]
        if fused:
            parts = [tensors.pop(f"{block}.attn_{part}.weight") for part in "qkv"]
            tensors[f"{block}.attn_qkv.weight"] = np.concatenate(parts)
    assert_matches(with_tensors(file, tensors, tmp_path), "gemma4")


@pytest.mark.parametrize("form", ["old", "old, with the new matrices", "new, with the old matrix"])
@pytest.mark.parametrize("name", ["deepseek2", "deepseek2-grouped", "deepseek3"])
def test_deepseek_with_one_matrix_for_keys_and_values(name, form, tmp_path):
    tensors, keys = weights(file := published(name)), RECORDS[name]["keys"]
    take = tensors.pop if form == "old" else tensors.get
    for block in blocks_with(tensors, "attn_k_b.weight"):
        k, v = take(f"{block}attn_k_b.weight"), take(f"{block}attn_v_b.weight")
        tensors[f"{block}attn_kv_b.weight"] = np.vstack(np.hstack([k.swapaxes(1, 2), v]))
    if form.startswith("old"):
        old = {"attention.head_count_kv": keys["attention.head_count"]}
        for key in "attention.key_length", "attention.value_length":
            old |= {key: keys[f"{key}_mla"], f"{key}_mla": None}
        file = with_keys(file, old)
    assert_matches(with_tensors(file, tensors, tmp_path), name)


def test_qwen3next_with_its_inputs_fused_by_key_head(tmp_path):
    tensors = weights(file := opened("qwen3next"))
    for block in blocks_with(tensors, "ssm_a"):
        qkv, gate = (tensors.pop(f"{block}attn_{part}.weight") for part in ("qkv", "gate"))
        parts = [part.reshape(3, -1, 64) for part in (*np.split(qkv, [96, 192]), gate)]
        tensors[f"{block}ssm_in.weight"] = np.vstack(np.hstack(parts))
    assert_matches(with_tensors(file, tensors, tmp_path), "qwen3next")


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize(("name", "blocks"), [("qwen35", 3), ("qwen35moe", 2), ("deepseek3", 3)])
def test_a_block_that_predicts_further_tokens_is_skipped(name, blocks, stored, tmp_path):
    tensors = weights(file := published(name))
    if stored:
        last, extra = f"blk.{blocks - 1}.", f"blk.{blocks}."
        tensors |= {key.replace(last, extra): tensor for key, tensor in tensors.items()}
        tensors[f"{extra}nextn.enorm.weight"] = tensors["output_norm.weight"]
    file = with_keys(file, {"block_count": blocks + 1, "nextn_predict_layers": 1})
    assert error(with_tensors(file, tensors, tmp_path), name) < EXACT


def test_gemma3_with_62_blocks_has_the_query_scale_of_the_27b(tmp_path):
    tensors = weights(file := published("gemma3"))
    first = {name[6:]: tensor for name, tensor in tensors.items() if name.startswith("blk.0.")}
    tensors |= {f"blk.{block}.{name}": t for block in range(6, 62) for name, t in first.items()}
    file = with_keys(with_tensors(file, tensors, tmp_path), {"block_count": 62})
    by_width, by_head, unstated = (
        logits_of(with_keys(file, {"attention.scale": scale}), "gemma3", cpu)
        for scale in ((64 / 2) ** -0.5, 256**-0.5, None)
    )
    assert distance(unstated, by_width) < EXACT < 1 < distance(unstated, by_head)


@pytest.mark.parametrize("name", ["qwen2", "qwen35moe", "qwen3next", "phi3"])
def test_a_scale_beside_each_matrix(name, tmp_path):
    tensors, rng = weights(file := opened(name)), np.random.default_rng(0)
    for key, weight in list(tensors.items()):
        if weight.ndim == 2 and not re.search("embd|conv1d", key):
            stem, scale = key.removesuffix(".weight"), rng.uniform(2, 8, 1)
            tensors |= {key: weight / scale, f"{stem}.scale": scale, f"{stem}.input_scale": scale}
    assert_matches(with_tensors(file, tensors, tmp_path), name)


def test_a_tied_head_that_is_stored_twice(tmp_path):
    tensors = weights(file := opened("qwen3"))
    tensors["output.weight"] = tensors["token_embd.weight"]
    assert_matches(with_tensors(file, tensors, tmp_path), "qwen3")


@pytest.mark.parametrize("shape", [(-1,), (1, -1)])
def test_vectors_with_and_without_a_leading_axis(shape, tmp_path):
    tensors = weights(file := opened("qwen35moe"))
    tensors |= {key: t.reshape(shape) for key, t in tensors.items() if t.size == t.shape[-1]}
    assert_matches(with_tensors(file, tensors, tmp_path), "qwen35moe")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["deepseek2-grouped", "gemma4-moe", "laguna", "qwen3next", "bert"])
def test_a_wild_key_runs_or_is_refused(name):
    file = opened(name)
    family = file.metadata["general.architecture"]
    for key in [key.partition(".")[2] for key in file.metadata if key.startswith(f"{family}.")]:
        for value in None, 0, 2**31 - 1, math.nan, [1]:
            with suppress(ModelError):
                backend = cpu(build_network(with_keys(file, {key: value})), threads=1)
                assert list(run_alone(backend, [1, 2], Traits(embeds=True))) == [2]


@pytest.mark.parametrize(
    ("name", "keys", "tensors", "cause"),
    [
        ("mixtral", {}, {"blk.0.ffn_down.0.weight": np.ones(4)}, "a tensor for each expert"),
        ("mixtral", {}, {"blk.0.ffn_gate_exps.scale": np.ones(4)}, "'blk.0.ffn_gate_exps.scale'"),
        ("mixtral", {"expert_used_count": 5}, {}, "5 of 4 experts"),
        ("mixtral", {"expert_gating_func": 4}, {}, "gating function 4"),
        ("deepseek3", {"expert_group_count": 5}, {}, "of 5 groups"),
        ("deepseek2", {}, {"blk.1.ffn_down_shexp.weight": None}, "ffn_down_shexp.weight is miss"),
        ("qwen2", {}, {"blk.0.attn_q.scale": np.zeros(1)}, "blk.0.attn_q.scale is 0"),
        ("qwen2", {"attention.head_count_kv": 2}, {}, "7 query heads cannot share 2"),
        ("qwen35", {"ssm.group_count": 4}, {}, "6 value heads do not fit 4"),
        ("gemma4", {"attention.shared_kv_layers": 5}, {}, "block 1 has no keys to share"),
        ("laguna", {"attention.head_count": [3, 4]}, {}, "head_count is of the wrong type"),
    ],
)
def test_what_we_cannot_run_is_named(name, keys, tensors, cause, tmp_path):
    file = with_keys(opened(name), keys)
    with pytest.raises(ModelError, match=re.escape(cause)):
        build_network(with_tensors(file, weights(file) | tensors, tmp_path))
