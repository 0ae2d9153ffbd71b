"""On every family, neither company, nor the cache, nor another's adapters change a single bit."""

import numpy as np
import pytest
from support.adapters import random_lora
from support.fixtures import TEXT, checkpoint, converted
from support.schedules import assert_same_bits

from stretto.core.batch import AdapterUse, Traits
from stretto.core.settings import EngineSettings
from stretto.engine.model import open_network
from stretto.weights.convert import convert


@pytest.mark.parametrize("name", TEXT)
def test_logits_never_change(name, tmp_path):
    convert(checkpoint(name), path := tmp_path / "model.gguf", "q8_0", name)
    loras = [random_lora(tmp_path / f"{seed}.gguf", path, seed, 4 + 28 * seed) for seed in (0, 1)]
    network = open_network(path, EngineSettings(lora=tuple((str(lora), 1) for lora in loras)))
    shape = len(network.source.blocks), network.source.width
    steering = np.random.default_rng(0).normal(0, 0.1, shape).astype(np.float32).tobytes()
    traits = [
        Traits(),
        Traits(adapters=(AdapterUse(0, 1.0),)),
        Traits(adapters=(AdapterUse(0, -0.5), AdapterUse(1, 0.7, 20)), steering=steering),
    ]
    assert_same_bits(network, traits, examples=5, longest=320)


@pytest.mark.parametrize("name", ["qwen3", "qwen35", "gemma3", "gemma4"])
def test_nor_with_images(name):
    network = open_network(converted(name), EngineSettings())
    assert_same_bits(network, examples=15, longest=320, media_width=network.source.width)
