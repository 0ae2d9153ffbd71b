"""A model that is split between the GPU and the CPU."""

import numpy as np
import pytest
from support.adapters import random_lora
from support.engines import ask, random_tokens, running
from support.experts import with_all_experts
from support.fixtures import converted
from support.matching import KERNELS, distance
from support.models import all_logits, random_llama, reference
from support.weights import FORMATS

from stretto.backends.cpu.stages import open_stages
from stretto.backends.cuda.host import Host
from stretto.core.batch import AdapterUse, Traits
from stretto.core.errors import ModelError
from stretto.core.placement import Shelf
from stretto.core.settings import EngineSettings, SplitSettings
from stretto.engine.loading import hardware
from stretto.engine.loading.host_weights import HostWeights
from stretto.engine.model import open_network
from stretto.weights.model_file import ModelFile

pytestmark = pytest.mark.gpu


def held_on_host(file, **split):
    weights = HostWeights(
        file, file.metadata[f"{file.metadata['general.architecture']}.block_count"]
    )
    weights.add_named(SplitSettings(**split))
    return weights.names


def host_for(net, shelves=None, **split):
    names = held_on_host(net.source.file, **split)
    stages = open_stages(EngineSettings(threads=1))
    return Host(lambda tensor: tensor.name in names, stages.add, shelves or {})


def test_what_the_flags_leave_on_the_host():
    file = ModelFile.open(converted("qwen3moe"))
    experts = [
        {f"blk.{n}.ffn_{part}_exps.weight" for part in ("gate", "up", "down")} for n in (0, 1)
    ]
    attention = {f"blk.0.attn_{part}.weight" for part in ("q", "k", "v", "output")}
    blocks = file.metadata["qwen3moe.block_count"]
    assert held_on_host(file) == held_on_host(file, gpu_blocks=99) == set()
    assert held_on_host(file, gpu_blocks=blocks - 1) == experts[0] | attention
    assert held_on_host(file, cpu_expert_blocks=1) == experts[0]
    assert held_on_host(file, cpu_experts=True) >= experts[0] | experts[1]
    rules = (r"0\.attn_[kv]\.", "CUDA0"), (r"blk\.0\.attn", "cpu"), (r"1\.ffn_up_exps", "cpu")
    assert held_on_host(file, tensor_rules=rules) == experts[1] | {
        "blk.0.attn_q.weight",
        "blk.0.attn_output.weight",
    }


@pytest.mark.parametrize("name", ["qwen3", "qwen35moe", "deepseek2", "gemma4-moe", "gpt-oss"])
def test_few_rows_run_on_the_cpu_and_many_are_streamed(gpu, name, tmp_path):
    net = with_all_experts(
        name, lora=((str(random_lora(tmp_path / "a.gguf", converted(name))), 1),)
    )
    tokens, traits = random_tokens(70), Traits(adapters=(AdapterUse(0, 0.5, 7),))
    backend, expected = (
        gpu(net, host=host_for(net, gpu_blocks=1)),
        all_logits(reference(net), tokens, traits),
    )
    assert distance(all_logits(backend, tokens, traits), expected) < KERNELS
    assert distance(all_logits(backend, tokens[:20], traits, chunk=4), expected[:20]) < KERNELS


def test_streamed_formats_take_turns_in_the_same_memory(gpu, tmp_path):
    net = open_network(random_llama(tmp_path / "model.gguf", FORMATS[::2]), EngineSettings())
    streamed = all_logits(gpu(net, host=host_for(net, gpu_blocks=0)), random_tokens(66))
    assert np.array_equal(streamed, all_logits(gpu(net), random_tokens(66)))


@pytest.mark.parametrize("name", ["qwen3moe", "gpt-oss"])
def test_no_expert_is_lost_between_the_two(gpu, name):
    """One is hot. The others take turns in a spare slot, also between the launches of a graph."""
    net, tokens = with_all_experts(name), random_tokens(36)
    names, count = (
        held_on_host(net.source.file, cpu_expert_blocks=1),
        net.source.count("expert_count"),
    )
    backend = gpu(net, host=host_for(net, {0: Shelf(frozenset(names), [2], 1)}, cpu_experts=True))
    assert (
        distance(all_logits(backend, tokens, chunk=1), all_logits(reference(net), tokens)) < KERNELS
    )
    assert backend.choices() == ({0: [36] * count}, 2 * (count - 1) + 34 * (count - 2))


@pytest.mark.parametrize(
    ("name", "spark"), [("qwen3", None), ("qwen3moe", None), ("qwen3moe", False)]
)
def test_a_model_that_does_not_fit_is_split_by_itself(
    on_gpu, gpu, name, spark, monkeypatch, tmp_path
):
    path, prompt = converted(name), random_tokens(9)
    with running(path) as service:
        expected = ask(service, prompt, temperature=0, max_tokens=4)
    size = ModelFile.open(path).size
    monkeypatch.setattr(hardware.OnGpu, "_room_for_weights", lambda *_: int(0.9 * size))
    with on_gpu(path, tmp_path, spark=spark) as service:
        assert ask(service, prompt, temperature=0, max_tokens=4).tokens == expected.tokens
        assert "with the CPU" in service.model.backend.name
        assert bool(service.model.experts) == (name == "qwen3moe" and spark is None)
    with pytest.raises(ModelError, match=r"needs .* of memory on CUDA0.*lower -ngl"):
        on_gpu(path, spark=False, split=SplitSettings(gpu_blocks=99))


def test_on_the_cpu_those_flags_get_a_notice_or_a_refusal(caplog):
    with running(converted("qwen3"), split=SplitSettings(gpu_blocks=99, cpu_experts=True)):
        assert "-ngl is ignored: a GPU is used only with --device" in caplog.text
    with pytest.raises(ModelError, match="-ot names CUDA0, and the model runs on cpu"):
        running(converted("qwen3"), split=SplitSettings(tensor_rules=(("attn", "CUDA0"),)))
