"""LoRA adapters and control vectors."""

import re

import numpy as np
import pytest
from support.fixtures import LORAS, TEXT, checkpoint, expected
from support.matching import (
    EXACT,
    KERNELS,
    distance,
    logits_of,
    opened,
    weights,
    with_tensors,
)
from support.models import all_logits, cpu, reference, write_gguf

from stretto.core.batch import AdapterUse, Traits
from stretto.core.errors import ModelError
from stretto.models import build_network
from stretto.models.control_vector import ControlVector, load_directions, steering
from stretto.models.lora import Adapter
from stretto.weights.locate import locate_adapter

RANK = 4


def using(*uses):
    return Traits(adapters=tuple(AdapterUse(*use) for use in uses))


def write_adapter(path, base, tensors, **changes):
    metadata = {
        "general.architecture": base.metadata["general.architecture"],
        "general.type": "adapter",
        "adapter.type": "lora",
    }
    return Adapter(write_gguf(path, metadata | changes, tensors), base)


def random_adapter(base, pattern="", seed=0):
    """Pairs for the matrices that match, in llama.cpp's layout, and the product of each."""
    rng, pairs, products = np.random.default_rng(seed), {}, {}
    for name, tensor in base.tensors.items():
        fixed = re.search(r"conv1d|per_layer_token|\.bias", name) or len(tensor.shape) < 2
        if fixed or not re.search(pattern, name):
            continue
        *groups, rows, columns = tensor.shape
        a = rng.normal(0, 0.1 * tensor.to_floats().std(), (*groups, RANK, columns))
        b = rng.normal(0, 1, (*groups, rows, RANK))
        products[name] = b @ a
        if name == "token_embd.weight":
            a, b = b, a.T
        pairs |= {f"{name}.lora_a": a, f"{name}.lora_b": b}
    return pairs, products


def merged(base, folder, *scaled_products):
    tensors = weights(base)
    tensors.setdefault("output.weight", tensors["token_embd.weight"])  # a tied head stays as it is
    for scale, products in scaled_products:
        tensors |= {name: tensors[name] + scale * product for name, product in products.items()}
    return with_tensors(base, tensors, folder)


@pytest.mark.parametrize("name", LORAS)
def test_a_peft_folder_matches(name, isa):
    base, arrays = opened(LORAS[name]), expected(name)
    adapter = Adapter(locate_adapter(str(checkpoint(name)), base), base)
    network = build_network(base, adapters=[adapter])
    for backend, bound in (reference(network), EXACT), (cpu(network), KERNELS):
        for scale, wanted in (1, "logits"), (0.5, "logits_half"):
            logits = all_logits(backend, arrays["tokens"], using((0, scale)))
            assert distance(logits[arrays["rows"]], arrays[wanted]) < bound


@pytest.mark.parametrize("name", TEXT)
def test_an_adapter_of_every_matrix_equals_the_merged_weights(name, tmp_path):
    pairs, products = random_adapter(base := opened(name))
    adapter = write_adapter(tmp_path / "lora.gguf", base, pairs, **{"adapter.lora.alpha": 6.0})
    options = {"adapters": [adapter], "traits": using((0, 0.5))}
    wanted = logits_of(merged(base, tmp_path, (0.5 * 6 / RANK, products)), name)
    assert distance(logits_of(base, name, **options), wanted) < EXACT
    assert distance(expected(name)["logits"], wanted[expected(name)["rows"]]) > 0.5
    # The adapter moves the routers, so a few tokens come near a tie, which rounding then decides.
    errors = list(map(distance, logits_of(base, name, cpu, **options), wanted))
    assert np.median(errors) < KERNELS * (2 if name.endswith("mxfp4") else 1)


def test_adapters_add_up_and_an_absent_alpha_scales_nothing(tmp_path, isa):
    base = opened("qwen2")
    made = [random_adapter(base, pattern, seed) for seed, pattern in enumerate(["attn", "q|ffn"])]
    adapters = [write_adapter(tmp_path / f"{i}.gguf", base, made[i][0]) for i in range(2)]
    wanted = logits_of(merged(base, tmp_path, (2, made[0][1]), (-1, made[1][1])), "qwen2")
    for backend, bound in (reference, EXACT), (cpu, KERNELS):
        logits = logits_of(base, "qwen2", backend, using((0, 2), (1, -1)), adapters)
        assert distance(logits, wanted) < bound


@pytest.mark.parametrize("name", ["qwen2", "qwen35moe", "deepseek2"])
def test_an_adapter_changes_no_bit_until_it_acts(name, tmp_path, isa):
    base = opened(name)
    adapters = [write_adapter(tmp_path / "lora.gguf", base, random_adapter(base)[0])]
    plain, unused, late = (
        logits_of(base, name, cpu, traits, adapters)
        for traits in (using(), using((0, 0)), using((0, 1, 40)))
    )
    assert np.array_equal(unused, plain)
    assert np.array_equal(late[:40], plain[:40])
    assert distance(late[40], plain[40]) > 0.1
    assert np.array_equal(plain, logits_of(base, name, cpu))


def test_an_adapter_may_name_the_idle_keys_of_gemma4(tmp_path):
    tensors = weights(file := opened("gemma4"))
    tensors["blk.4.attn_k.weight"] = tensors["blk.0.attn_k.weight"]
    base = with_tensors(file, tensors, tmp_path)
    adapter = write_adapter(tmp_path / "lora.gguf", base, random_adapter(base, "4.attn_k")[0])
    logits = logits_of(base, "gemma4", traits=using((0, 1)), adapters=[adapter])
    assert np.array_equal(logits, logits_of(base, "gemma4"))


def pair(name, a, b):
    return {f"{name}.lora_a": np.ones(a), f"{name}.lora_b": np.ones(b)}


FITTING = pair("blk.0.attn_q.weight", (4, 128), (256, 4))


@pytest.mark.parametrize(
    ("tensors", "metadata", "cause"),
    [
        (pair("blk.0.attn_q.weight", (4, 96), (256, 4)), {}, "blk.0.attn_q.weight has the shapes"),
        (pair("blk.1.attn_k.weight", (4, 128), (256, 4)), {}, "blk.1.attn_k.weight has the shapes"),
        (pair("blk.0.attn_q.weight", (4, 128), (256, 8)), {}, "blk.0.attn_q.weight has the shapes"),
        (
            pair("blk.2.attn_q.weight", (4, 128), (256, 4)),
            {},
            "blk.2.attn_q.weight is not a matrix",
        ),
        (pair("token_embd.weight", (4, 128), (512, 4)), {}, "token_embd.weight has the shapes"),
        (FITTING | {"blk.0.attn_q.weight.lora_b": None}, {}, "attn_q.weight.lora_a is not one of"),
        (FITTING, {"general.architecture": "qwen2"}, "attn_q.weight is of the family 'qwen2'"),
        (FITTING, {"general.type": "model"}, "is not a LoRA adapter"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(tensors, metadata, cause, tmp_path):
    base = opened("mistral")
    with pytest.raises(ModelError, match=re.escape(cause)):
        adapter = write_adapter(tmp_path / "lora.gguf", base, tensors, **metadata)
        build_network(base, adapters=[adapter])


def read_directions(folder, tensors, base):
    path = write_gguf(folder / "vector.gguf", {"general.architecture": "controlvector"}, tensors)
    return path, load_directions(path, build_network(base).source)


@pytest.mark.parametrize(("first", "last"), [(1, 3), (1, 1), (2, 2), (2, 99)])
def test_direction_n_is_added_after_block_n(first, last, tmp_path, isa):
    """Blocks count from 0, as in llama.cpp. It equals a bias on the block's last matrix."""
    base, rng = opened("qwen35"), np.random.default_rng(0)
    pushes = {block: rng.normal(0, 1, 64) for block in (1, 2, 3)}
    path, directions = read_directions(
        tmp_path, {f"direction.{n}": pushes[n] for n in pushes}, base
    )
    vectors = [ControlVector(path, directions, scale, first, last) for scale in (1.5, -0.75)]
    biases = {f"blk.{n}.ffn_down.bias": 0.75 * pushes[n] for n in (1, 2) if first <= n <= last}
    wanted = logits_of(with_tensors(base, weights(base) | biases, tmp_path), "qwen35")
    for backend, bound in (reference, EXACT), (cpu, KERNELS):
        logits = logits_of(base, "qwen35", backend, Traits(steering=steering(vectors)))
        assert distance(logits, wanted) < bound


@pytest.mark.parametrize("name", ["gemma3", "gemma4", "granite"])
def test_the_kernels_steer_as_the_reference_does(name, isa):
    source = build_network(base := opened(name)).source
    pushes = np.random.default_rng(0).normal(0, 0.3, (len(source.blocks), source.width))
    traits = Traits(steering=pushes.astype(np.float32).tobytes())
    wanted = logits_of(base, name, traits=traits)
    assert distance(logits_of(base, name, cpu, traits), wanted) < KERNELS
    assert distance(logits_of(base, name), wanted) > 0.5


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"direction.0": np.ones(64)}, "the tensor direction.0"),
        ({"direction.1": np.ones(96)}, "tensor direction.1 of the shape (96,)"),
        ({"direction.4": np.ones(64)}, "tensor direction.4 of the shape"),
        ({"direction.1": np.full(64, np.nan)}, "not numbers"),
        ({"output.weight": np.ones(64)}, "is not a control vector"),
    ],
)
def test_a_control_vector_that_does_not_fit_is_refused(tensors, cause, tmp_path):
    with pytest.raises(ModelError, match=re.escape(cause)):
        read_directions(tmp_path, tensors, opened("qwen35"))
